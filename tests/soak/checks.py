"""What many checks need. Each raises the typed errors that a fault may explain."""

from sandgate import SandboxError


def require_own_exit(signal):
    if signal:
        raise SandboxError("its sandbox was stopped under it", "ENDED_BY_SIGNAL")


def run(sandbox, command, **options):
    done = sandbox.exec(command, **options)
    require_own_exit(done.signal)
    return done


def is_refused(code, call):
    try:
        call()
    except SandboxError as error:
        if error.code != code:
            raise
        return True
    return False
