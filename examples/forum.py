"""A forum's glue: hold a post while a moderator looks at it, then publish or remove it.

UPSTANDER_KEY=... UPSTANDER_WEBHOOK_SECRET=... uvicorn examples.forum:app --port 8080
"""

import os
import uuid

import httpx
from fastapi import FastAPI, HTTPException, Request
from pydantic import BaseModel
from standardwebhooks.webhooks import Webhook, WebhookVerificationError

app = FastAPI()
upstander = httpx.Client(
    base_url=os.environ.get("UPSTANDER_URL", "http://127.0.0.1:8000"),
    headers={"Authorization": f"Bearer {os.environ['UPSTANDER_KEY']}"},
)
webhook = Webhook(os.environ["UPSTANDER_WEBHOOK_SECRET"])
states: dict[str, str] = {}  # Your forum's own table of posts.


class Post(BaseModel):
    text: str
    author: str
    thread: str


@app.post("/posts")
def publish(post: Post) -> dict[str, str]:
    post_id = str(uuid.uuid4())
    answer = upstander.post("/v1/messages", json=post.model_dump() | {"external_id": post_id})
    queued = answer.raise_for_status().json()["item"] is not None
    states[post_id] = "held" if queued else "published"
    return {"id": post_id, "state": states[post_id]}


@app.post("/upstander")
async def decided(request: Request) -> None:
    try:
        report = webhook.verify(await request.body(), dict(request.headers))
    except WebhookVerificationError:
        raise HTTPException(401) from None
    # A report can come twice, so it sets a state and never toggles one.
    post_id, harmful = report["data"]["external_id"], report["data"]["harmful"]
    if post_id in states:
        # After an undo, or if nobody looked before the item expired, the post is still unjudged.
        judged = report["type"] in ("item.decided", "item.dismissed")
        states[post_id] = ("removed" if harmful else "published") if judged else "held"
