"""A connection that is turned away can be found in the controller's log."""

import grpc
from certificates import who_am_i

from harness import eventually


def test_its_error_has_the_request_id_of_its_log_line(start_controller):
    controller = start_controller()
    with grpc.insecure_channel(controller.endpoint, [("grpc.enable_http_proxy", 0)]) as over:
        request_id = dict(who_am_i(over).trailing_metadata())["x-request-id"]

    def logged():
        return [line for line in controller.log_text().splitlines() if request_id in line]

    (line,) = eventually(logged)
    assert "connection refused" in line
