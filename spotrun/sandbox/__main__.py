"""The sandbox's background process. It runs in its own folder, and holds that folder's lock.

A private sandbox gets one argument: the id of the process that started it, and owns it.
"""

import fcntl
import functools
import os
import signal
import sys
import threading
import time
from pathlib import Path

from spotrun.agent.workspace import remove_tree
from spotrun.sandbox.control import ADDRESS_FILE, LOCK_FILE
from spotrun.startup import apply_time_scale, collect_garbage_less


def main() -> None:
    collect_garbage_less()
    apply_time_scale()
    folder = Path.cwd()
    lock = (folder / LOCK_FILE).open("a")
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return
    import botocore.session

    # moto opens a session for each service, and each would read the same large files again.
    botocore.session.create_loader = functools.cache(botocore.session.create_loader)
    import moto.backends
    from moto.core import responses
    from moto.core.utils import method_names_from_class

    # For each request, moto would list its own folder and a class's methods again.
    modules = list(moto.backends.list_of_moto_modules())
    moto.backends.list_of_moto_modules = lambda: modules
    vars(responses)["method_names_from_class"] = functools.cache(method_names_from_class)

    from spotrun.sandbox.server import Server

    owner = int(sys.argv[1]) if sys.argv[1:] else None
    if owner:
        threading.Thread(target=_stop_after, args=[owner, folder], daemon=True).start()
    Server(folder).serve()
    if owner and os.getppid() != owner:
        remove_tree(folder.parent)
    os._exit(0)  # moto's teardown is slow, and everything is on disk


def _stop_after(owner: int, folder: Path) -> None:
    # The server writes its address once it is ready to handle the signal.
    while os.getppid() == owner or not (folder / ADDRESS_FILE).exists():
        time.sleep(0.5)
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    main()
