"""`join`: a site reads an invitation's terms, makes its key, and has the authority certify it."""

import time
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path

import grpc
import tomli_w

from upstander.provision import enrolment, invitations
from upstander.provision.invitations import Invitation
from upstander_client.privacy.policy import Policy
from upstander_client.transport import dial
from upstander_common.errors import UpstanderError
from upstander_common.formats.folders import POLICY
from upstander_common.formats.model_folder import guarantee
from upstander_common.plan import ResolvedPlan

_ANSWER_SECONDS, _PAUSE_SECONDS = 15, 0.5
_AWAY = grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED


def join(
    file: Path, folder: Path, agree: Callable[[list[str]], None], move: bool, patience: float
) -> Invitation:
    """Guarantee: nothing is written or sent until `agree` has had the terms and has not raised. The
    site stores the plan and the policy that it was shown, and sends only its public key.
    """
    invitation = Invitation.read(file)
    if invitation.expires <= datetime.now(UTC):
        raise UpstanderError(f"{file} expired on {invitation.expires:%Y-%m-%d}. Ask for a new one.")
    enrolment.check_move(folder, invitation.authority, file, move)
    own = folder / POLICY
    policy = Policy.read(own) if own.exists() else _policy_for(invitation.plan)
    agree(_terms(invitation, policy, file, own))
    enrolment.request(folder, invitation.site.name, move)
    certificate = ask(invitation, (folder / enrolment.REQUEST).read_bytes(), patience)
    kit = enrolment.Kit(
        authority=invitation.authority,
        certificate=certificate.decode(errors="replace"),
        site=invitation.site,
        plan=invitation.plan,
    )
    enrolment.take_in(folder, kit, policy, file, move)
    return invitation


def ask(invitation: Invitation, request: bytes, patience: float) -> bytes:
    """The secret goes only to a holder of the invitation's own authority's key."""
    tls = grpc.ssl_channel_credentials(invitation.authority.encode())
    name = "grpc.ssl_target_name_override", invitations.AUTHORITY_NAME
    secret = ((invitations.SECRET_KEY, invitation.secret),)
    deadline = time.monotonic() + patience
    while True:
        with dial.open_channel(invitation.authority_at, tls, name) as link:
            call = link.unary_unary(f"/{invitations.SERVICE}/{invitations.METHOD}")
            try:
                return bytes(call(request, _ANSWER_SECONDS, secret))
            except grpc.RpcError as error:
                if error.code() not in _AWAY:
                    raise UpstanderError(
                        f"the coordinator says: {error.details()!r:.300}"
                    ) from None
                if time.monotonic() >= deadline:
                    raise UpstanderError(
                        f"no answer from {dial.route(invitation.authority_at)} "
                        f"({dial.cause(error)}). Ask whether upstander admit is running there. "
                        "It stops once every invitation has been used."
                    ) from None
        time.sleep(_PAUSE_SECONDS)


def _policy_for(plan: ResolvedPlan) -> Policy:
    """It also holds later runs to the ε that the site agreed to, if their δ can be compared."""
    policy, agreed = enrolment.first_policy(plan), plan.target_epsilon
    if agreed is None or agreed > policy.epsilon or plan.privacy.delta > policy.delta:
        return policy
    return policy.model_copy(update={"run_epsilon": agreed})


def _terms(invitation: Invitation, policy: Policy, file: Path, own: Path) -> list[str]:
    site, plan = invitation.site, invitation.plan
    rules = policy.model_dump(mode="json", exclude_none=True, exclude={"format"})
    lines = [
        f"You are invited as {site.name}, to train with the server at {site.target}.",
        "",
        f"The plan (all of it is in {file}):",
        f"  {plan.federation.clients} sites train {', '.join(plan.model.members)} "
        f"for {plan.federation.rounds} rounds.",
        f"  Labels: {', '.join(plan.model.labels)}.",
        f"  {guarantee(plan)}",
        "",
        f"Your policy ({own}, which is yours to edit):",
        *(f"  {line}" for line in tomli_w.dumps(rules).splitlines()),
        "",
        "Your client works out ε for itself, and refuses any plan that breaks your policy.",
    ]
    limit = min(policy.epsilon, policy.run_epsilon or policy.epsilon)
    if plan.privacy.mode not in policy.modes or (plan.resolved.epsilon or 0) > limit:
        lines += ["This plan does break it. You would have to loosen the policy to train."]
    return lines
