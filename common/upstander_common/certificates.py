"""What a certificate says: whose it is, and how long it lasts."""

from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization

from upstander_common.errors import UpstanderError
from upstander_common.formats.folders import Credentials

EXPIRY_NOTICE = timedelta(days=30)


def fingerprint(certificate: x509.Certificate) -> str:
    return certificate.fingerprint(hashes.SHA256()).hex()


def common_name(signed: x509.Certificate | x509.CertificateSigningRequest) -> str:
    return str(signed.subject.get_attributes_for_oid(x509.NameOID.COMMON_NAME)[0].value)


def expiry_warning(certificate: x509.Certificate, whose: str) -> str | None:
    end = certificate.not_valid_after_utc
    if end - datetime.now(UTC) > EXPIRY_NOTICE:
        return None
    return f"{whose} certificate expires on {end:%Y-%m-%d}. Renew it with upstander enrol."


def check_credentials(credentials: Credentials, whose: str) -> str | None:
    """Raises for what TLS would refuse without saying why, and warns of an expiry that is near."""
    try:
        authority = x509.load_pem_x509_certificate(credentials.authority)
        certificate = x509.load_pem_x509_certificate(credentials.certificate)
        key = serialization.load_pem_private_key(credentials.key, None)
    except (ValueError, TypeError):
        raise UpstanderError(f"{whose} key or certificates are damaged. Restore them.") from None
    if key.public_key() != certificate.public_key():
        raise UpstanderError(f"{whose} certificate is for another key. Accept the kit again.")
    now = datetime.now(UTC)
    if now > certificate.not_valid_after_utc:
        raise UpstanderError(
            f"{whose} certificate expired on {certificate.not_valid_after_utc:%Y-%m-%d}. "
            "Renew it with upstander enrol."
        )
    if now < certificate.not_valid_before_utc:
        raise UpstanderError(
            f"{whose} certificate is not valid until {certificate.not_valid_before_utc:%Y-%m-%d}. "
            "Check this machine's clock."
        )
    if authority.not_valid_after_utc - now < EXPIRY_NOTICE:
        end = authority.not_valid_after_utc
        return (
            f"The federation's authority ends on {end:%Y-%m-%d}. "
            "The coordinator renews it with upstander enrol renew-authority."
        )
    return expiry_warning(certificate, whose[0].upper() + whose[1:])
