"""The client's sizes and times. docs/limits.md lists them."""

MIB = 1 << 20

# The data in one message of an upload or a forwarded connection. Half a window: grpcio's cost
# is mostly by the message, and two can still be under way.
CHUNK_BYTES = 512 << 10
# Input of up to this size travels with its command, and more in pieces of this size.
STDIN_CHUNK_BYTES = MIB
# The controller's limit on one request.
MAX_REQUEST_BYTES = 16 * MIB
# Well below the guest's replay buffer, so that what a lost link held can be sent again.
STREAM_WINDOW_BYTES = MIB
# What one call may gather in memory: files, or a command's output.
MAX_IN_MEMORY_BYTES = 1024 * MIB
# The levels of a downloaded tree; each holds a descriptor open.
MAX_TREE_DEPTH = 200
# The entries of a downloaded tree that may fail before the download gives up.
MAX_TREE_FAILURES = 10_000
# The entries of one directory listing.
MAX_LISTED_ENTRIES = 1_000_000
MAX_CONFIG_BYTES = MIB

# How long a command survives without its stream, and so how long the client tries to resume.
DISCONNECT_GRACE_SECONDS = 60
# The default for how long a call is tried again while the controller or the guest is away.
RETRY_SECONDS = 10.0
# A controller that has never answered is more likely absent than restarting.
FIRST_CONTACT_SECONDS = 1.0
# How long a call waits its turn at an overloaded controller.
OVERLOAD_SECONDS = 300.0
# For calls that do a bounded amount of work.
CALL_SECONDS = 120.0
# How long an interrupted call tries to cancel its command.
CANCEL_SECONDS = 5.0
# A silent link is pinged this often, and dropped if a ping goes unanswered for as long.
KEEPALIVE_SECONDS = 10
# For the controller of `Client.local()`.
LOCAL_START_SECONDS = 60.0
LOCAL_STOP_SECONDS = 15.0
# How long the backend waits for a command's end after its timeout.
TIMEOUT_SLACK_SECONDS = 7
