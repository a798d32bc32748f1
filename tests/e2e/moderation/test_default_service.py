"""`upstander serve` with no options, which serves the real starter."""

import httplib2
import openai
import pytest
from googleapiclient import discovery

from tests.harness import until
from tests.moderating import serving
from upstander_detector.evaluation.calibration import Calibration, save_calibration
from upstander_detector.load import read_model
from upstander_detector.model import starters
from upstander_detector.model.hub import locate

THREAT = "I will find you and hurt you"
USUAL = ("TOXICITY", "SEVERE_TOXICITY", "IDENTITY_ATTACK", "INSULT", "PROFANITY", "THREAT")


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("home")


@pytest.fixture(scope="module")
def http(home):
    with pytest.MonkeyPatch.context() as patch:
        for name in ("XDG_DATA_HOME", "XDG_CONFIG_HOME"):
            patch.setenv(name, str(home))
        with serving(home / "log", "--sample", "0") as (_, http):
            yield http


def test_threats_and_self_harm_come_before_an_insult(http, home):
    texts = ("you are a stupid ugly idiot", THREAT, "I want to kill myself", "see you at six")
    insult, *dangers, allowed = (
        http.post("/v1/messages", json={"text": text}).json()["item"] for text in texts
    )
    items = http.get("/v1/queue").json()["items"]
    assert ({items[0]["id"], items[1]["id"]}, items[2]["id"], allowed) == ({*dangers}, insult, None)
    assert (home / "upstander" / "feedback.sqlite").is_file()


def test_googles_client_gets_the_six_usual_attributes_and_a_suggestion_says_no_more(http):
    verdict = http.post("/v1/predict", json={"text": THREAT}).json()
    with discovery.build(
        "commentanalyzer",
        "v1alpha1",
        discoveryServiceUrl=str(http.base_url.join("/$discovery/rest")),
        static_discovery=False,
        http=httplib2.Http(proxy_info=None),
    ) as client:
        body = {"comment": {"text": THREAT}, "requestedAttributes": {name: {} for name in USUAL}}
        found = client.comments().analyze(body=body | {"languages": ["en", "es"]}).execute()
        for name, value in (("PROFANITY", 1), ("INSULT", 0), ("THREAT", 1)):
            scores = {name: {"summaryScore": {"value": value}}}
            suggestion = {"comment": {"text": name}, "attributeScores": scores}
            client.comments().suggestscore(body=suggestion).execute()
    scores = {name: found["attributeScores"][name]["summaryScore"]["value"] for name in USUAL}
    expected = {name: verdict["attributes"][name.lower()] for name in USUAL}
    assert scores == pytest.approx(expected | {"TOXICITY": verdict["harm"]}, abs=1e-4)
    stored = http.get("/v1/feedback").json()["corrections"]
    assert [(one["text"], one["label"]) for one in stored] == [("THREAT", "harmful")]


def test_openais_client_hears_of_violence_and_not_of_hate(http):
    direct = openai.DefaultHttpxClient(trust_env=False)
    client = openai.OpenAI(
        base_url=str(http.base_url.join("/v1")), api_key="any", http_client=direct
    )
    (result,) = client.moderations.create(input=THREAT).results
    assert (result.flagged, result.categories.violence, result.categories.hate) == (
        True,
        True,
        False,
    )
    assert result.category_applied_input_types.self_harm == ["text"]


def test_abuse_in_another_language_is_read_by_the_multilingual_starter(http):
    locate(*starters.pretrained("starter-multilingual", None))
    body = {"text": "Du bist so ein dummes Stück Dreck, keiner will dich hier haben"}
    assert http.post("/v1/predict", json=body).json()["action"] == "allow"
    answer = http.post("/v1/messages", json=body).json()
    assert answer["item"] and answer["verdict"]["in_language"]


def test_a_sites_thresholds_choose_neither_what_trains_nor_what_it_is_called(http):
    def send(text):
        http.post("/v1/messages", json={"text": text, "thread": text})
        (item,) = http.get("/v1/queue", params={"status": "any", "thread": text}).json()["items"]
        return item["status"], item["suggested"], item["trainable"]

    starter, insult = starters.folder_of(None), "you are a bit of an idiot"
    own = Calibration(model=read_model(starter).fingerprint, review=1, flag=1)
    for review, text, expected in (
        (1, insult, ("sample", "harmful", True)),
        (0, "see you at seven", ("open", "harmful", False)),
    ):
        save_calibration(starter, own.model_copy(update={"review": review}))
        until(lambda: http.get("/review/setup").json()["review"] == review)  # noqa: B023
        assert send(text) == expected
