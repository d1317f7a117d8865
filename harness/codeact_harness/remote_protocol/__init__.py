"""What `Remote` and the server agree on. It does no I/O.

Each guest has a WebSocket of its own. A binary message is one of the guest's or its host's, and a
text message is one of those in `messages`. Both ends always read, and `flow` bounds what they then
have to hold. So a stop or a heartbeat never waits for a guest that is not reading.
"""

from codeact_harness.remote_protocol import messages
from codeact_harness.remote_protocol.flow import Inbox, Window, keep_heartbeat
from codeact_harness.remote_protocol.version import VERSION_HEADER, Version

DEFAULT_PORT = 8700
GUEST_PATH = "/remote/guest"
QUESTION_PATH = "/remote/question"
