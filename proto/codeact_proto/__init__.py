"""What the host and the guest agree on. Only the `v1.executor_pb2` module needs a library."""

PROTOCOL_VERSION = 12

# Large enough to amortise the cost of a message, small enough to keep both sides' memory flat.
CHUNK_SIZE = 1 << 20

# A chunk, a step's code and the fields around them all fit.
MAX_MESSAGE_SIZE = 4 << 20

# For the guest. Probing for bandwidth would send a ping through the engine after each message.
GRPC_OPTIONS = (
    ("grpc.max_receive_message_length", MAX_MESSAGE_SIZE),
    ("grpc.http2.bdp_probe", 0),
    ("grpc.http2.lookahead_bytes", 2 * CHUNK_SIZE),
    ("grpc.http2.max_frame_size", CHUNK_SIZE),
    ("grpc.enable_channelz", 0),
)

# Per step. One artifact must fit in one message.
MAX_ARTIFACTS = 16
MAX_ARTIFACT_SIZE = 3 << 20
MAX_DISPLAYS = 200

# The richest first, each with the method that offers it.
ARTIFACT_TYPES = {
    "image/png": "_repr_png_",
    "image/jpeg": "_repr_jpeg_",
    "text/html": "_repr_html_",
    "image/svg+xml": "_repr_svg_",
    "text/markdown": "_repr_markdown_",
    "text/latex": "_repr_latex_",
    "application/json": "_repr_json_",
}

# The guest's scratch space, and its working folder unless the policy has another home.
WORKDIR = "/tmp"
SKILLS = "/skills"

# Caches and settings go here, so that the working folder holds only the user's files.
HOME = f"{WORKDIR}/.home"

# The authorities that the host's proxy has the guest trust.
AUTHORITIES = f"{HOME}/authorities.pem"

# So many things that a snapshot has left out, and so many of its variables, are named.
MAX_NAMED = 1000

# An agent is told of so many of the variables that a step has set.
MAX_ASSIGNED = 8

# It has the supervisor set its own ulimits, which rootless Podman before 5.5 leaves out.
OPEN_FILES_VARIABLE = "CODEACT_OPEN_FILES"

# Some 200,000 files under the write paths.
MAX_LISTING_SIZE = 64 << 20

# Bytes that one side of a tunnel may have unacknowledged, and so what the other may have to hold.
TUNNEL_WINDOW = 2 * CHUNK_SIZE

# The same for the output of a program that streams it.
OUTPUT_WINDOW = CHUNK_SIZE

# Each of a program's threads reserves as much address space as its stack may take.
LARGEST_STACK = 2 << 30

# Seconds for which a guest may wait in a pool.
MAX_IDLE = 900

# For a pod, whose exec session can outlive its client. Each end gives up on a silent other.
HEARTBEAT_INTERVAL = 15
HEARTBEAT_TIMEOUT = 45
HEARTBEAT = (
    ("grpc.keepalive_time_ms", HEARTBEAT_INTERVAL * 1000),
    ("grpc.keepalive_timeout_ms", HEARTBEAT_TIMEOUT * 1000),
    ("grpc.http2.ping_timeout_ms", HEARTBEAT_TIMEOUT * 1000),
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.http2.max_ping_strikes", 0),
)
