"""The format of the stream between vero and a supervisor, which carries many two-way channels."""

import struct
from typing import Any

CHUNK = 65536
WINDOW = 16
"""Chunks that may be unread on a channel, so that a slow reader holds up no other channel."""

HEAD = struct.Struct("!BII")
"""A frame's kind, channel and length. vero opens the even channels, and the supervisor the odd ones."""
OPEN, DATA, READ, END, CLOSE = range(5)

Request = dict[str, Any]

REPLY = struct.Struct("!BI")
"""Heads each part of a worker's reply with its kind and its length. The result, in JSON, comes last."""
OUTPUT, ERRORS, RESULT = range(3)
