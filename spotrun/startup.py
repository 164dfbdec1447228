"""What each of spotrun's processes does first."""

import atexit
import gc


def collect_garbage_less() -> None:
    """boto3's models are a million objects, which Python would search again and again."""
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
