"""The client's sizes and times. docs/limits.md has the main ones."""

MIB = 1 << 20

# The data in one message of an upload or a forwarded connection. grpcio's cost is mostly for
# each message, so this is as large as lets two messages fit a stream's window.
CHUNK_BYTES = 512 << 10
# Input of up to this size travels with its command. More is sent in pieces of this size.
STDIN_CHUNK_BYTES = MIB
# The controller's limit on the data in an answer to Run or ReadFile.
MAX_UNARY_BYTES = 3 * MIB
# Well below the guest's replay buffer, so that output lost with a connection can be sent again.
STREAM_WINDOW_BYTES = MIB
# What one call may gather in memory: files, or a command's output.
MAX_IN_MEMORY_BYTES = 1024 * MIB
# The entries of a downloaded tree that may fail before the download gives up.
MAX_TREE_FAILURES = 10_000
# The entries of one directory listing.
MAX_LISTED_ENTRIES = 1_000_000
MAX_CONFIG_BYTES = MIB
# Of a Dockerfile or a .dockerignore, no more is read. The controller refuses less than this.
MAX_BUILD_FILE_BYTES = 300 << 10
# How often a build sends its context, if the controller loses it.
MAX_CONTEXT_UPLOADS = 3

# How long a command survives without its stream, and so how long the client tries to resume.
DISCONNECT_GRACE_SECONDS = 60
# The default retry window: how long a call is tried again while it makes no progress.
RETRY_SECONDS = 10.0
# A controller that has never answered is more likely absent than restarting.
FIRST_CONTACT_SECONDS = 1.0
# The retry window while the controller is overloaded.
OVERLOAD_SECONDS = 300.0
# An attempt that lasted this long had a connection. Without one, gRPC fails a call at once.
CONNECTED_SECONDS = 0.25
# How often progress renews the window of a call that has to start over, such as an upload.
MAX_RESTARTS = 20
# For one attempt at a call that does bounded work. The controller allows file work 300 s.
CALL_SECONDS = 330.0
# How long an interrupted call tries to cancel its command, and how much each open call adds.
CANCEL_SECONDS = 5.0
CANCEL_SECONDS_EACH = 0.05
# A silent connection is pinged this often, and dropped if a ping goes unanswered for as long.
KEEPALIVE_SECONDS = 10
# For the controller of `Client.local()`.
LOCAL_START_SECONDS = 60.0
LOCAL_STOP_SECONDS = 15.0

# A much longer token would break its call before the controller could refuse it.
MAX_TOKEN_BYTES = 4096
