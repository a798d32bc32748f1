import json
import re
from contextlib import ExitStack

import httplib2
import pytest
from googleapiclient import discovery
from googleapiclient.errors import HttpError

from tests.tiny import messages
from upstander_moderation.store import Store
from upstander_moderation.store.accounts import Accounts

ANALYZE, SUGGEST = "/v1alpha1/comments:analyze", "/v1alpha1/comments:suggestscore"
UGLY = "you are so ugly"


def request(text=UGLY, **fields):
    return {"comment": {"text": text}, "requestedAttributes": {"TOXICITY": {}}} | fields


def suggestion(text, name, value, **fields):
    return {
        "comment": {"text": text},
        "attributeScores": {name: {"summaryScore": {"value": value}}},
    } | fields


def scored(value, end):
    score = {"value": pytest.approx(value, abs=1e-4), "type": "PROBABILITY"}
    return {"summaryScore": score, "spanScores": [{"begin": 0, "end": end, "score": score}]}


def test_toxicity_is_harm_and_nothing_is_stored(http, detector, tmp_path):
    (verdict,) = detector.predict(UGLY)
    body = request(
        requestedAttributes={"TOXICITY": {}, "IDENTITY_ATTACK": {"scoreType": "PROBABILITY"}},
        context={"entries": [{"text": "earlier"}]},
        clientToken="comment-1",
        sessionId=None,
        languages=["en-GB"],
        doNotStore=False,
    )
    assert http.post(f"{ANALYZE}?key=any&alt=json", content=json.dumps(body)).json() == {
        "attributeScores": {
            "TOXICITY": scored(verdict.harm, len(UGLY)),
            "IDENTITY_ATTACK": scored(verdict.scores["gender"], len(UGLY)),
        },
        "languages": ["en-GB"],
        "detectedLanguages": ["en"],
        "clientToken": "comment-1",
    }
    snake = {
        "comment": {"text": UGLY},
        "requested_attributes": {"TOXICITY": None},
        "languages": None,
    }
    assert list(http.post(ANALYZE, json=snake).json()["attributeScores"]) == ["TOXICITY"]
    assert not list(tmp_path.iterdir())


def test_spans_are_sentences_in_utf16_and_a_threshold_hides_low_scores(http, detector):
    def toxicity(text, least=None):
        wanted = {"TOXICITY": {"scoreThreshold": least}}
        body = request(text, requestedAttributes=wanted, spanAnnotations=True, languages=["en"])
        return http.post(ANALYZE, json=body).json()["attributeScores"].get("TOXICITY")

    parts = ["thanks 😀 friend!", "so stupid...", "lovely game"]
    spans = toxicity(f"{parts[0]} {parts[1]}\n{parts[2]}")["spanScores"]
    assert [(span["begin"], span["end"]) for span in spans] == [(0, 17), (18, 30), (31, 42)]
    harms = [verdict.harm for verdict in detector.predict(parts)]
    assert [span["score"]["value"] for span in spans] == pytest.approx(harms, abs=1e-4)
    assert toxicity("thanks my friend", 0.5) is None
    assert toxicity(UGLY, 0.5)["summaryScore"]["value"] > 0.5
    assert len(toxicity("so. " * 1000)["spanScores"]) == 1


def test_errors_have_perspectives_shape_words_and_types(http):
    german = "Das ist wirklich ein wunderschöner Tag, und wir gehen heute zusammen spazieren."
    language = "LANGUAGE_NOT_SUPPORTED_BY_ATTRIBUTE"
    cases = [
        (request(" "), "Comment must be non-empty.", "COMMENT_EMPTY"),
        ({}, "Comment must be non-empty.", "COMMENT_EMPTY"),
        (request("a" * 100_001), "Comment text too long.", "COMMENT_TOO_LONG"),
        (request("a" * 4_000_001), "a request may have", "COMMENT_TOO_LONG"),
        (
            request(requestedAttributes={}),
            "Missing requested_attributes",
            "NO_REQUESTED_ATTRIBUTES",
        ),
        (request(requestedAttributes={"THREAT": {}}), "Unknown requested attribute: THREAT", None),
        (request(requestedAttributes={"TOXICITY": {"scoreType": "RAW"}}), "Requested score", None),
        (
            request(requestedAttributes=dict.fromkeys(map(str, range(101)))),
            "the body: an obj",
            None,
        ),
        (request(comment={"text": "a", "type": "HTML"}), "Currently, only 'PLAIN_TEXT'", None),
        (request(comment="a"), "comment:", None),
        (request(context={"entries": [{}], "articleAndParentComment": {}}), "Context can", None),
        (request(german), "Attribute TOXICITY does not support request languages: und", language),
        (request(languages=["es", "fr"]), "Attribute TOXICITY does not support request", language),
    ]
    for body, words, kind in cases:
        answer = http.post(ANALYZE, json=body)
        error = answer.json()["error"]
        assert (answer.status_code, error["code"], error["status"]) == (
            400,
            400,
            "INVALID_ARGUMENT",
        )
        assert error["message"].startswith(words)
        (detail,) = error["details"]
        assert detail["@type"] == "type.googleapis.com/google.commentanalyzer.v1alpha1.Error"
        assert detail["errorType"] == (kind or "INVALID_REQUEST")
    assert detail["languageNotSupportedByAttributeError"]["requestedLanguages"] == ["es", "fr"]


def test_unsupported_attributes_are_dropped_on_request_and_never_scored(http):
    both = {"TOXICITY": {}, "THREAT": {}}
    for languages, left in ((["en"], ["TOXICITY"]), (["fr"], [])):
        body = request(
            requestedAttributes=both, dropUnsupportedAttributes=True, languages=languages
        )
        assert list(http.post(ANALYZE, json=body).json()["attributeScores"]) == left


def test_a_suggestion_becomes_a_correction_that_says_no_more_than_it_did(http, tmp_path):
    def stored():
        return {correction.text: correction.labels for correction in Store(tmp_path)}

    private = suggestion(UGLY, "TOXICITY", 0, doNotStore=True, clientToken="c-2")
    assert http.post(SUGGEST, json=private).json()["clientToken"] == "c-2"
    for bad in (suggestion(UGLY, "THREAT", 1), suggestion(UGLY, "TOXICITY", 2), request()):
        assert http.post(SUGGEST, json=bad).json()["error"]["status"] == "INVALID_ARGUMENT"
    assert not list(tmp_path.iterdir())
    http.post("/v1/feedback", json={"text": "my class", "label": "gender"})
    for body in (
        suggestion("so stupid", "TOXICITY", 0),
        suggestion(UGLY, "TOXICITY", 1),
        suggestion("so very stupid", "TOXICITY", 1),
        suggestion("my game", "IDENTITY_ATTACK", 0.9),
        suggestion("my class", "TOXICITY", 1),
    ):
        assert http.post(SUGGEST, json=body).status_code == 200
    assert stored() == {
        "so stupid": ("none",),
        UGLY: ("gender", "rude"),
        "so very stupid": ("gender", "rude"),
        "my game": ("gender",),
        "my class": ("gender",),
    }


def test_a_score_of_zero_may_leave_its_value_out(http, tmp_path):
    scores = {"TOXICITY": {"summaryScore": {}}}
    http.post(SUGGEST, json={"comment": {"text": UGLY}, "attributeScores": scores})
    assert [correction.labels for correction in Store(tmp_path).for_training()] == [("none",)]


def test_a_suggestion_for_spans_counts_only_if_it_speaks_for_the_whole_message(http, tmp_path):
    def suggest(text, *spans):
        parts = [{"begin": b, "end": e, "score": {"value": value}} for b, e, value in spans]
        body = {"comment": {"text": text}, "attributeScores": {"TOXICITY": {"spanScores": parts}}}
        return http.post(SUGGEST, json=body).status_code

    assert suggest("thanks. so stupid", (0, 7, 0), (8, 17, 1)) == 200
    assert suggest("thanks. so ugly", (0, 7, 0)) == 200
    assert suggest("thanks 😀", (0, 9, 0)) == 200
    assert suggest("nothing") == 400
    assert {correction.text: set(correction.labels) for correction in Store(tmp_path)} == {
        "thanks. so stupid": {"rude", "gender"},
        "thanks 😀": {"none"},
    }


def test_a_list_of_languages_is_accepted_if_the_model_reads_one_of_them(http):
    answer = http.post(ANALYZE, json=request(languages=["es", "en-US"])).json()
    assert (answer["languages"], list(answer["attributeScores"])) == (["es", "en-US"], ["TOXICITY"])


@pytest.fixture
def google(start, tmp_path):
    """Google's own client, built from the discovery document, with a platform's key."""
    key = Accounts(Store(tmp_path).database).add_key("forum")
    url = str(start().base_url.join("/$discovery/rest?version=v1alpha1"))
    with ExitStack() as stack:
        yield lambda key=key: stack.enter_context(
            discovery.build(
                "commentanalyzer",
                "v1alpha1",
                developerKey=key,
                discoveryServiceUrl=url,
                static_discovery=False,
                http=httplib2.Http(proxy_info=None),
            )
        )


def test_googles_client_analyses_picks_fields_and_suggests(google, detector, tmp_path):
    comments = google().comments()
    score = {"value": pytest.approx(detector.predict(UGLY)[0].harm, abs=1e-4)}
    picked = "attributeScores/*(summaryScore/value,spanScores(end)),languages"
    assert comments.analyze(body=request(), fields=picked, quotaUser="a").execute() == {
        "attributeScores": {
            "TOXICITY": {"summaryScore": score, "spanScores": [{"end": len(UGLY)}]}
        },
        "languages": ["en"],
    }
    for broken in ("a(b", "a)", "a,", "a//b", "a(b)c"):
        with pytest.raises(HttpError, match="Invalid field selection"):
            comments.analyze(body=request(), fields=broken).execute()
    comments.suggestscore(body=suggestion(UGLY, "TOXICITY", 0)).execute()
    assert [correction.label for correction in Store(tmp_path)] == ["none"]


def test_googles_client_batches_and_each_call_stands_alone(google, detector):
    texts, answers = [f"{text} é😀\n--" for text, _ in messages(66, seed=2)], {}
    client = google()
    batch = client.new_batch_http_request(
        lambda name, ok, error: answers.update({name: ok or error})
    )
    for text in texts:
        batch.add(client.comments().analyze(body=request(text, languages=["en"])), request_id=text)
    batch.add(client.comments().analyze(body=request(" ")), request_id="empty")
    batch.add(google("wrong").comments().analyze(body=request()), request_id="wrong key")
    batch.execute()
    scores = [answers[t]["attributeScores"]["TOXICITY"]["summaryScore"]["value"] for t in texts]
    assert scores == pytest.approx([verdict.harm for verdict in detector.predict(texts)], abs=1e-4)
    assert (answers["empty"].status_code, answers["wrong key"].status_code) == (400, 401)


def test_a_batch_holds_only_perspectives_calls_and_not_too_many(http):
    def send(*lines, kind="multipart/mixed; boundary=b"):
        parts = "".join(f"--b\r\nContent-Type: application/http\r\n\r\n{x}\r\n" for x in lines)
        return http.post("/batch", content=f"{parts}--b--", headers={"Content-Type": kind})

    behind_a_proxy = f"POST /moderation{ANALYZE}\r\n\r\n{json.dumps(request())}"
    answer = send("GET /v1/queue HTTP/1.1", "POST /batch", "", f"POST {ANALYZE}", behind_a_proxy)
    assert re.findall(r"HTTP/1.1 (\d+)", answer.text) == ["404", "404", "404", "400", "200"]
    assert "1,000 calls" in send(*["x"] * 1001).json()["error"]["message"]
    assert "multipart/mixed" in send("x", kind="application/json").json()["error"]["message"]
