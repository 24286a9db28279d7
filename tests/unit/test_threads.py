import threading
import time

import pytest
import torch
from support import HANG_SECONDS

from ubp_platform.threads import in_threads


def test_threads_keep_to_their_share_of_the_cores_and_stop_with_an_error(four_cores):
    barrier, finished = threading.Barrier(3), []
    in_threads(lambda _: barrier.wait(HANG_SECONDS), range(3))  # the threads begin with work that is not PyTorch's
    assert in_threads(lambda _: in_threads(lambda _: torch.get_num_threads(), range(3)), range(3)) == [[1] * 3] * 3

    def work(piece):
        barrier.wait(HANG_SECONDS)
        time.sleep(piece / 10)
        finished.append(1 / piece)

    with pytest.raises(ZeroDivisionError):
        in_threads(work, range(3))
    assert sorted(finished) == [0.5, 1]
