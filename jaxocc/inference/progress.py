"""Progress bars, which appear only once work has taken a while."""

import sys
from typing import Any

from tqdm import tqdm

DELAY = 3.0  # seconds


def progress(total: int, description: str, quiet: bool = False) -> Any:
    options = {"disable": True} if quiet else {}  # otherwise TQDM_DISABLE decides
    file = (
        sys.stdout if "ipykernel" in sys.modules else sys.stderr
    )  # a notebook shows stderr as an error
    return tqdm(
        file=file, total=total, desc=description, delay=DELAY, leave=False, miniters=0, **options
    )
