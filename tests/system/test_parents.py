"""`from` and `learn_from`, which build on stored sweeps."""

import os
import shutil
from pathlib import Path

import pytest
from helpers import ends, log_of, project, wait_for, write
from local import this_machine
from stored_sweeps import restore_released

import spotrun
from spotrun.aws.buckets import ensure_bucket
from spotrun.aws.cloud import Cloud
from spotrun.ledger import keys
from spotrun.ledger.parents import ParentCopy
from spotrun.ship.archives import pack_code
from spotrun.ship.selection import select_files

# By its mean, x=2 is the best. By a single trial, x=1 would be.
BASE = """
    name: base
    command: |
      mkdir out; echo ${x} ${seed} >out/state; echo model of ${x} ${seed} >model.pt
      echo loss=$(( ${x} == 1 ? 20 * ${seed} : 3 * ${x} + ${seed} )); [ ${x}${seed} != 41 ]
    parameters:
      x: [1, 2, 3, 4]
      optimizer: {parameters: {name: sgd, lr: 0.1}}
    repeat: {seed: [0, 1]}
    checkpoint: out/
    metric: {name: loss}
    trial: {gpus: 0.25}
"""


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("parents")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPOTRUN_HOME", str(folder / "home"))
        with this_machine(folder / "machine", patch) as home:
            spotrun.submit(project(folder / "code", BASE))
            paused = "name: paused\ncommand: echo loss=${n}\nparameters: {n: [1, 2]}"
            spotrun.submit(project(folder / "code", paused + "\nmetric: {name: loss}"), first=1)
    return home / "local"


@pytest.fixture
def base(finished, tmp_path, monkeypatch, own_home):
    with this_machine(tmp_path / "machine", monkeypatch) as home:
        shutil.copytree(finished, home / "local")
        yield spotrun.status("base")


def child(tmp_path, text):
    return project(tmp_path / "child", text if "command" in text else f"command: 'true'\n{text}")


def planned(tmp_path, text):
    return [each.params for each in spotrun.plan(child(tmp_path, text)).trials]


def test_each_replicate_of_the_best_combinations_continues_from_its_own_parent(base, tmp_path):
    text = """
        command: cat out/state $SPOTRUN_PARENT/output/model.pt; echo $SPOTRUN_RESUMED ${resume_args}
        from: {sweep: base, best: 2, continue: true}
        parameters: {optimizer: {parameters: {lr: 0.01}}}
        checkpoint: {path: out/, resume_args: --again}
        metric: {name: loss}
        trial: {gpus: 0.25}
    """
    spotrun.submit(child(tmp_path, text), first=1)
    spotrun.rm(base.id)
    sweep = spotrun.resume()
    assert [
        (each.params["x"], each.params["seed"], each.parent.trial) for each in sweep.trials
    ] == [
        (2, 0, "0003"),
        (2, 1, "0004"),
        (3, 0, "0005"),
        (3, 1, "0006"),
    ]
    assert sweep.trials[0].params["optimizer"] == {"name": "sgd", "lr": 0.01}
    assert "3 1\nmodel of 3 1\n1 --again\n" in log_of(sweep, "4")
    assert [each.mean for each in sweep.combinations] == [6.5, 9.5]
    assert "reported no `loss` of its own" in sweep.warnings[0]
    [folder] = spotrun.pull(to=tmp_path / "pulled", trial="4")
    assert (folder / "output/out/state").read_text() == "3 1\n"
    assert spotrun.rm(sweep.id, keep_best=1).kept == ["0001", "0002"]
    [folder] = spotrun.pull(to=tmp_path / "pulled", trial="2", checkpoints=True)
    assert (folder / "parent/output/model.pt").read_text() == "model of 2 1\n"
    assert sorted(each.name for each in Path(sweep.location).glob("parents/*.json")) == [
        "0003.json",
        "0004.json",
    ]


def test_a_continued_trial_is_judged_and_listed_only_beyond_its_parents_values(base, tmp_path):
    text = """
        command: |
          cd $SPOTRUN_CHECKPOINT; [ -e state ] || { echo 1 >state; echo old >$SPOTRUN_OUTPUT/m.pt; }
          mkdir -p step-2; touch step-2/weights; ln -sfn step-2 last
          for _ in 1 2 3; do echo '{"loss": ${x}}' >>$SPOTRUN_METRICS; echo acc=${x}; done
        metric: {name: loss}
        trial: {gpus: 1}
    """
    first = spotrun.submit(child(tmp_path, text + "    parameters: {x: [1, 2, 3, 4]}"))
    longer = text + f"    from: {{sweep: {first.id}, best: 4, continue: true}}\n        "
    waiting = longer.replace("cd $", "sleep 1; cd $")
    halving = "early_terminate: {type: hyperband, min_iter: 2, eta: 4}"
    sweep = spotrun.submit(child(tmp_path, waiting + halving))
    assert [each.state for each in sweep.trials] == ["succeeded"] * 4

    linked = f"command: cat $SPOTRUN_PARENT/checkpoint/last/weights\nfrom: {first.id}"
    assert planned(tmp_path, linked) == [{"x": 1}]


def test_a_stopped_trial_says_which_outputs_are_its_parents_and_counts_on(base, tmp_path):
    text = """
        command: echo new >out/state; echo loss=1; sleep 99
        from: {sweep: base, trials: 3, continue: true}
        checkpoint: out/
        metric: {name: loss}
    """
    spotrun.submit(child(tmp_path, text), detach=True)
    wait_for(lambda: "loss=1" in "".join(spotrun.logs()))
    sweep = spotrun.cancel(trials=["1"])
    assert any("still its parent's: 'model.pt'." in each for each in sweep.warnings)
    assert [(row["step"], row["loss"]) for row in spotrun.history()] == [(2, 1)]


@pytest.mark.parametrize(
    ("text", "note"),
    [
        ("command: [cat, $SPOTRUN_PARENT/params.json]\nfrom: base", "${envvar:SPOTRUN_PARENT}"),
        ("parameters: {init: $SPOTRUN_PARENT/a}\nfrom: base", "`init` is passed on as written"),
        ("command: cat $SPOTRUN_PARENT/a", "only in a spec that has `from`"),
    ],
)
def test_the_plan_says_where_the_parents_folder_would_not_be_filled_in(base, tmp_path, text, note):
    assert any(note in each for each in spotrun.plan(child(tmp_path, text)).notes)


def test_the_stored_files_of_a_sweep_are_neither_data_nor_code(base, tmp_path):
    with pytest.raises(spotrun.InputError, match="Use `from` instead"):
        spotrun.plan(child(tmp_path, f"data: {{model: {base.location}trials}}"))
    home = Path(os.environ["SPOTRUN_HOME"])
    assert not [name for name in select_files(home).sizes if name.startswith("local/")]


def test_a_search_keeps_parents_apart_whose_parameters_are_all_overridden(base, tmp_path):
    text = """
        command: echo loss=$(cut -d' ' -f3 $SPOTRUN_PARENT/output/model.pt)${k}; test ! -e out
        from: {sweep: base, trials: [0003, 5]}
        method: bayes
        parameters: {x: 0, seed: 0, k: [1, 2, 3, 4, 5, 6]}
        metric: {name: loss}
        trial: {gpus: 0.25}
        fleet: {max_instances: 1}
    """
    sweep = spotrun.submit(child(tmp_path, text))
    assert sorted(each.score for each in sweep.trials) == [*range(21, 27), *range(31, 37)]
    assert (sweep.best.parent.trial, sweep.best.params.keys()) == (
        "0003",
        {"x", "seed", "optimizer", "k"},
    )


def test_added_values_reach_every_parent_and_lost_copies_fail_only_their_trials(base, tmp_path):
    text = "from: {sweep: base, trials: [1, 3]}\nparameters: {x: 0, k: [1]}"
    sweep = spotrun.submit(child(tmp_path, text))
    shutil.rmtree(Path(sweep.location, keys.PARENTS, "trials/0001"))
    sweep = spotrun.resume(overrides=["parameters.k=[2]"])
    assert [(each.parent.trial, each.params["k"], each.state) for each in sweep.trials[2:]] == [
        ("0001", 2, "failed"),
        ("0003", 2, "succeeded"),
    ]
    assert "parent, trial 0001, are damaged or gone" in sweep.warnings[0]


def test_the_spec_decides_which_trials_and_replicates_there_are(base, tmp_path):
    def pairs(text):
        return sorted((each["x"], each["seed"]) for each in planned(tmp_path, text))

    assert pairs("from: base") == [(2, 0), (2, 1)]
    assert pairs("from: base\nrepeat: {seed: [1, 7]}") == [(2, 1), (2, 7)]
    assert pairs("from: base\nparameters: {seed: 5}") == [(2, 5), (2, 5)]
    assert pairs("from: {sweep: base, trials: 0002}\nexperiments: [{x: 8}, {}]") == [(1, 1), (8, 1)]
    assert len(pairs("from: {sweep: base, best: 9}")) == 6  # One of x=4 has failed.
    assert planned(tmp_path, "from: {sweep: paused, trials: [1]}") == [{"n": 1}]
    hydra = "command: python a.py ${args_no_hyphens}\nfrom: base"
    assert "spotrun_parents" not in str(spotrun.plan(child(tmp_path, hydra)).to_json())


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("from: bass", "sweep.yaml:2: from: There is no sweep `bass`"),
        ("from: paused", r"has not finished \(it is paused\)"),
        ("from: {sweep: paused, trials: 2}", "0002 of paused-.* has not run"),
        ("from: {sweep: base, trials: 8}", "0008 of base-.* has failed"),
        ("from: {sweep: base, trials: 9}", "no trial `9`"),
        ("from: {sweep: base, trials: []}", "names no trial"),
        ("from: {sweep: base, trials: 1, best: 1}", "does not go with `best`"),
        ("from: {sweep: base, contine: true}", "Did you mean `continue`"),
        ("form: base", "Did you mean `from`"),
        ("from: {sweep: paused, trials: 1, continue: true}", "saved no checkpoint"),
        ("from: {sweep: base, continue: true}", "the same `checkpoint`"),
        ("from: {sweep: base, best: 2}\nparameters: {x: 1}", "average them as one"),
        ("from: base\ncommand: cat $SPOTRUN_PARENT/model.pt", "mean `output/model.pt`"),
        ("learn_from: base", "only `method: bayes`"),
        ("learn_from: base\nmethod: bayes\nmetric: {name: acc}", "has a value of `acc`"),
        ("learn_from: base\nmethod: bayes\nmetric: {name: loss, goal: maximize}", "to minimize"),
        (
            "learn_from: base\nmethod: bayes\nmetric: {name: loss}\nparameters: {y: [1, 2]}",
            "none of the parameters",
        ),
    ],
)
def test_an_unusable_earlier_sweep_is_refused_before_anything_starts(
    base, tmp_path, text, complaint
):
    with pytest.raises(spotrun.InputError, match=complaint):
        spotrun.submit(child(tmp_path, text))
    assert len(spotrun.list_sweeps()) == 2


def test_files_that_rm_takes_are_refused_also_during_the_submit(base, tmp_path):
    def remove(_):
        return bool(spotrun.rm(base.id, keep_best=1))

    with pytest.raises(spotrun.InputError, match="has deleted the files"):
        spotrun.submit(child(tmp_path, "from: {sweep: base, best: 2}"), confirm=remove)
    assert len(list(Path(base.location).parent.iterdir())) == 2
    assert len(planned(tmp_path, "from: base")) == 2
    with pytest.raises(spotrun.InputError, match="cannot be resumed"):
        spotrun.resume(base.id, retry_failed=True)


def restore(number, bucket, code):
    """The recordings leave out the code."""
    sweep = restore_released(bucket, number)
    bucket.upload(keys.sweep_prefix(sweep) + keys.CODE, code)
    return sweep


def test_sweeps_of_the_released_formats_can_be_built_on_updated_and_removed(
    sandbox, tmp_path, monkeypatch
):
    monkeypatch.setenv("SPOTRUN_BUCKET", "released-formats")
    bucket = ensure_bucket(Cloud(), "us-east-1", "released-formats")
    pack_code(select_files(write(tmp_path / "old", {"a": ""})), tmp_path / "code.tar.gz")
    one, two, three = (restore(each, bucket, tmp_path / "code.tar.gz") for each in (1, 2, 3))

    assert planned(tmp_path, f"from: {{sweep: {one}, continue: true}}")[0]["loss"] == 0.25
    assert len(planned(tmp_path, f"from: {{sweep: {two}, best: 2}}")) == 4
    search = "method: bayes\nmetric: {name: loss}\nparameters: {x: {min: -500, max: 500}}"
    notes = spotrun.plan(child(tmp_path, f"{search}\nlearn_from: {two}")).notes
    assert f"The search starts from 7 results of {two}." in notes
    text = f"""
        command: cat $SPOTRUN_PARENT/output/30.txt $SPOTRUN_CHECKPOINT/shard-7
        from: {{sweep: {three}, continue: true}}
    """
    assert log_of(spotrun.submit(child(tmp_path, text)), "1") == "1 30\n7\n"
    with monkeypatch.context() as patch, pytest.raises(spotrun.InputError, match="parent take"):
        patch.setattr(ParentCopy, "size", 100 * 2**30)
        spotrun.submit(child(tmp_path, text), overrides=["fleet.disk=150GB"])

    monkeypatch.chdir(project(tmp_path / "new", "name: recorded\ncommand: echo loss=0").parent)
    updated = spotrun.resume(one, update_code=True)
    assert ends(updated)[2] == ["failed", "failed", "succeeded"]
    assert [each.code_version for each in updated.trials] == [1, 1, 2]

    for sweep in (one, two, three):
        spotrun.rm(sweep)
        assert not list(bucket.entries(keys.sweep_prefix(sweep) + "trials/"))
        assert spotrun.status(sweep).best
