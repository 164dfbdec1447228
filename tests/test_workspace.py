from helpers import write

from spotrun.agent.assignment import attempt_name
from spotrun.agent.workspace import Code, Workspace


def test_attempts_get_the_same_paths_but_never_each_others_files(tmp_path):
    code = Code(write(tmp_path / "work/code", {"train.py": ""}))
    first, second, third = (
        Workspace(code, tmp_path / "attempts", attempt_name("0001", n)) for n in (1, 2, 3)
    )
    first.create()
    paths = first.checkpoint, first.output
    write(first.checkpoint, {"state": "first"})
    first.remove()

    second.create()
    assert (second.checkpoint, second.output) == paths
    assert not any(second.checkpoint.iterdir())
    write(second.checkpoint, {"state": "second"})

    third.create()
    assert not any(third.checkpoint.iterdir())
    third.remove()
    assert (second.checkpoint / "state").read_text() == "second"
