version: v2
lint:
  use: [STANDARD, COMMENT_RPC, COMMENT_SERVICE, COMMENT_ENUM]
  # The services are named for what they hold: Sandboxes, Processes, Files.
  except: [SERVICE_SUFFIX]
  # Exec and Attach stream one event type, and Run and Exec take one request.
  ignore_only:
    RPC_REQUEST_RESPONSE_UNIQUE: [sandgate/v1/processes.proto]
    RPC_REQUEST_STANDARD_NAME: [sandgate/v1/processes.proto]
    RPC_RESPONSE_STANDARD_NAME: [sandgate/v1/processes.proto]
breaking:
  use: [FILE]
