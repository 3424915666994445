"""What a bank or a saved model records about its embedder."""

from pydantic import BaseModel, ConfigDict


class EmbedderRecord(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    name: str
    revision: str
    #: What the embedder wants before each text.
    prompt: str = ""
    settings: dict[str, str | int | bool] = {}
