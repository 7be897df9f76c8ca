"""The dialects by name."""

from vero.gateway.wire import chat, embeddings, messages, responses, speech, transcriptions
from vero.gateway.wire.dialect import Api, Dialect

DIALECTS: dict[Api, Dialect] = {"chat": chat, "messages": messages, "responses": responses}
"""Those of a conversation. Each can be translated into the others."""
SERVED: dict[Api, Dialect] = {**DIALECTS, "embeddings": embeddings, "transcriptions": transcriptions}
RECORDED: dict[Api, Dialect] = {**SERVED, "speech": speech, "realtime": chat}
"""By the `api` of a stored call. A turn of a realtime session is stored as a chat."""
