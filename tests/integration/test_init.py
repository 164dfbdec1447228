"""What `init` writes for a project. Every spec here must also pass `plan --offline`."""

import os
import subprocess
import sys
import textwrap

import pytest
from helpers import ROOT
from ruamel.yaml import YAML

import spotrun
from spotrun import command
from spotrun.errors import InputError
from spotrun.ledger.records import Job
from spotrun.metrics.printed.source import PrintedMetric
from spotrun.metrics.readings import Readings

ARGPARSE = "import argparse\nparser = argparse.ArgumentParser()\n"
LR = ARGPARSE + "parser.add_argument('--lr', type=float, default=0.01)\n"


def save(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        is_text = isinstance(content, str)
        (folder / name).write_bytes(textwrap.dedent(content).encode() if is_text else content)


@pytest.fixture
def init(tmp_path):
    """Returns the spec for a script, or for a map of files, with its comments under "comments"."""

    def run(files, **options):
        save(tmp_path, {"train.py": files} if isinstance(files, str | bytes) else files)
        file = spotrun.init(tmp_path, **options)
        spotrun.plan(file, offline=True)
        comments = [line.strip(" #") for line in file.read_text().splitlines() if "#" in line]
        return YAML(typ="safe").load(file) | {"comments": " ".join(comments)}

    return run


RECIPES = {
    "nanogpt": (
        "python train.py --learning_rate=${learning_rate} --weight_decay=${weight_decay}",
        {"name": "val loss", "goal": "minimize"},
        {"path": "out/ckpt.pt", "resume_args": "--init_from=resume"},
    ),
    "timm": (
        "python train.py --lr ${lr} --weight-decay ${weight_decay} --output output",
        {"name": "Acc@1", "goal": "maximize"},
        {
            "path": ["output/last.pth.tar", "output/model_best.pth.tar"],
            "resume_args": "--resume output/last.pth.tar",
        },
    ),
    "lightning": (
        "python train.py --lr ${lr}",
        {"name": "val_acc", "goal": "maximize"},
        {"path": "checkpoints/last.ckpt", "resume_args": "--ckpt-path checkpoints/last.ckpt"},
    ),
    "trainer": (
        "python train.py --learning_rate ${learning_rate} --weight_decay ${weight_decay} "
        "--output_dir output --eval_strategy epoch",
        {"name": "eval_accuracy", "goal": "maximize"},
        {"path": "output/checkpoint-*"},
    ),
    "sklearn": (
        "python train.py --C ${C}",
        {"name": "Validation accuracy", "goal": "maximize"},
        None,
    ),
}


@pytest.mark.parametrize("name", RECIPES)
def test_each_recipe_gets_its_command_metric_and_checkpoint(init, name):
    script = (ROOT / "experiments/recipes" / name / "train.py").read_text()
    assert "spotrun" not in script.lower()
    spec = init(script)
    assert (spec["command"], spec["metric"], spec.get("checkpoint")) == RECIPES[name]
    assert spec["trial"]["gpus"] == int(name != "sklearn")
    assert "Check:" not in spec["comments"]
    assert "outputs" not in spec


def test_nothing_is_run_and_each_guess_names_its_line(init, tmp_path):
    trap = f"open({str(tmp_path / 'ran')!r}, 'w')\n"
    spec = init(
        {"train.py": f"import other\n{LR}print(f'val_acc={{a}}')\n{trap}", "other.py": trap}
    )
    assert not (tmp_path / "ran").exists()
    assert spec["parameters"] == {"lr": [0.0033, 0.01, 0.03]}
    assert "Guess: --lr defaults to 0.01 (train.py:4)" in spec["comments"]
    assert "Guess: train.py:5 prints it" in spec["comments"]


COMMANDS = {
    "argparse in an imported module": (
        {
            "train.py": "from lib.options import parse\nimport tool\nparse().parse_args()",
            "lib/options.py": """
                def parse():
                    group = parser.add_argument_group('a')
                    group.add_argument('-l', '--learning-rate', dest='lr', default=1e-3)
                    parser.add_argument('mode', choices=['test', 'train'])
                    parser.add_argument('--arch', required=True, choices=['vit', 'cnn'])
                    parser.add_argument('--dropout', action='store_true')
                """,
            "tool.py": "if __name__ == '__main__':\n    parser.add_argument('file')",
        },
        "python train.py --learning-rate ${lr} train --arch vit",
    ),
    "subcommands": (
        """
        test = commands.add_parser('test')
        test.add_argument('model')
        fit = commands.add_parser('fit')
        fit.add_argument('--lr', default=0.1)
        """,
        "python train.py fit --lr ${lr}",
    ),
    "a required option": (
        LR + "parser.add_argument('--name', required=True)",
        "python train.py --lr ${lr} --name FILL_IN",
    ),
    "a required config file": (
        {"train.py": LR + "parser.add_argument('config')", "configs/base.yaml": ""},
        "python train.py --lr ${lr} configs/base.yaml",
    ),
    "no options": ("model.fit(x)", "python train.py"),
    "a switch that saves": (
        LR + "parser.add_argument('--save-model', action='store_true')\n"
        "if args.save_model:\n    torch.save(model, 'model.pt')",
        "python train.py --lr ${lr} --save-model",
    ),
    "an output folder elsewhere": (
        LR + "parser.add_argument('--save-dir', default='/scratch/me')",
        "python train.py --lr ${lr} --save-dir output",
    ),
    "click": (
        """
        import click
        @click.command()
        @click.argument('kind', type=click.Choice(['a', 'b']))
        @click.option('--learning-rate', '-l', default=0.1)
        @click.option('--dropout/--no-dropout', default=True)
        def main(kind, learning_rate, dropout): ...
        """,
        "python train.py a --learning-rate ${learning_rate}",
    ),
    "typer": (
        """
        import typer
        @app.command()
        def predict(file: str): ...
        @app.command()
        def train(seed: int, lr: float = typer.Option(0.1, '--rate'), batch_size: int = 8): ...
        """,
        "python train.py train 0 --rate ${lr} --batch-size ${batch_size}",
    ),
    "tyro": (
        "class Args:\n    learning_rate: float = 2.5e-4\nargs = tyro.cli(Args)",
        "python train.py --learning-rate ${learning_rate}",
    ),
    "absl": ("flags.DEFINE_float('lr', 0.1, 'help')", "python train.py --lr=${lr}"),
    "HfArgumentParser": (
        """
        class ModelArguments:
            model_name: str = field(metadata={'help': 'a name'})
            cache: str = field(default=None)
        parser = HfArgumentParser((ModelArguments, TrainingArguments))
        trainer = Trainer(eval_dataset=rows)
        if training_args.do_train:
            trainer.train()
        """,
        "python train.py --model_name FILL_IN --learning_rate ${learning_rate} --weight_decay "
        "${weight_decay} --output_dir output --eval_strategy epoch --do_train",
    ),
    "globals": (
        "lr = 6e-4\nexec(open('configurator.py').read())\ndropout = 0.1\nglobals()",
        "python train.py --lr=${lr}",
    ),
    "the script among others": (
        {"a.py": "", "train_utils.py": "", "eval.py": LR, "src/fit.py": LR + "model.fit(x)"},
        "python src/fit.py --lr ${lr}",
    ),
    "imports from the root": (
        {"tools/train.py": "import lib.model\n" + LR, "lib/model.py": ""},
        "PYTHONPATH=$PYTHONPATH:. python tools/train.py --lr ${lr}",
    ),
    "relative imports": (
        {"lib/train.py": "from .options import parser", "lib/options.py": LR},
        "python -m lib.train --lr ${lr}",
    ),
}


@pytest.mark.parametrize("case", COMMANDS)
def test_the_command_suits_the_scripts_options(init, case):
    files, expected = COMMANDS[case]
    assert init(files)["command"] == expected


@pytest.mark.parametrize(
    ("option", "values"),
    [
        ("'--lr', type=float, default=1", [0.33, 1.0, 3.0]),
        ("'--lr', type=float, default='1e-2'", [0.0033, 0.01, 0.03]),
        ("'--lr', type=float", [0.00033, 0.001, 0.003]),
        ("'--lr', type=float, default=0.1, choices=[0.1, 0.5]", [0.1, 0.5]),
        ("'--dropout', default=0.5", [0.25, 0.38, 0.5]),
        ("'--dropout', default=0.0", [0.0, 0.1]),
        ("'--max-depth', type=int, default=5", [3, 5, 10]),
    ],
)
def test_values_lie_around_the_default_and_keep_its_type(init, option, values):
    [swept] = init(f"parser.add_argument({option})")["parameters"].values()
    assert repr(swept) == repr(values)


def test_hydra_configs_are_composed_and_their_targets_read(init):
    spec = init(
        {
            "src/train.py": """
                import lightning
                @hydra.main(version_base='1.3', config_path='../configs', config_name='train.yaml')
                def main(cfg):
                    trainer.fit(model, ckpt_path=cfg.get('ckpt_path'))
                """,
            "src/net.py": "def validation_step(self):\n    self.log('val/acc', self.acc)",
            "configs/train.yaml": """
                # @package _global_
                defaults: [_self_, model: net, callbacks: default, optional local: none]
                ckpt_path: null
                out: ${hydra:runtime.output_dir}
                lr: ${model.optimizer.lr}
                """,
            "configs/model/net.yaml": "{_target_: src.net.Net, optimizer: {lr: 1e-3}}",
            "configs/callbacks/default.yaml": "{defaults: [saver], saver: {monitor: val/acc}}",
            "configs/callbacks/saver.yaml": """
                saver:
                  _target_: lightning.pytorch.callbacks.ModelCheckpoint
                  dirpath: ${out}/checkpoints
                  save_last: true
                """,
        }
    )
    assert spec["command"].endswith(
        "train.py hydra.run.dir=. model.optimizer.lr=${model.optimizer.lr}"
    )
    assert spec["metric"] == {"name": "val/acc", "goal": "maximize", "summary": "best"}
    assert spec["checkpoint"]["resume_args"] == "ckpt_path=checkpoints/last.ckpt"


@pytest.mark.parametrize(
    ("code", "name", "goal"),
    [
        ("print(f'loss {a:.3f} val_loss={b:.3f}')", "val_loss", "minimize"),
        ("print(f'{val_rmse=:.3f}')", "val_rmse", "minimize"),
        ("print('epoch %d: dev F1: %.2f%%' % (e, f))", "dev F1", "maximize"),
        (
            "print('Test set: Average loss: {:.4f}, Accuracy: {}/{}'.format(a, b, c))",
            "Accuracy",
            "maximize",
        ),
        ("print('train acc', a, 'test acc', b)", "test acc", "maximize"),
        ("log.info('valid ppl %8.2f | lr %s', p, lr)", "valid ppl", "minimize"),
        ("print(f'best val_acc: {a} val_top5: {b} val_acc: {c}')", "val_acc", "maximize"),
        ("row = {'train/acc': a, 'val/error': b}\nwandb.log(row)", "val/error", "minimize"),
        ("wandb.log({'val': {'iou': a}})", "val.iou", "maximize"),
        (
            "writer.add_scalar('Loss/train', a)\nwriter.add_scalar('Loss/val', b)",
            "Loss/val",
            "minimize",
        ),
        ("mlflow.log_metric('r2', a)", "r2", "maximize"),
        ("print(json.dumps({'step': s, 'val_auc': a}))", "val_auc", "maximize"),
        ("self.log('val_loss', a, on_step=True)", "val_loss_epoch", "minimize"),
        (
            "import keras\nm.compile(metrics=['mae'])\nm.fit(x, validation_split=0.1)",
            "val_mae",
            "minimize",
        ),
        (
            "for s in ['train', 'val']:\n    print('{} Loss: {}'.format(s, a))",
            "val Loss",
            "minimize",
        ),
        (
            "def score(p):\n    if is_regression:\n        return {'mse': a}\n    return result\n"
            "Trainer(model, eval_dataset=rows, compute_metrics=score)",
            "eval_loss",
            "minimize",
        ),
        (
            "parser.add_argument('--wandb', action='store_true')\nprint(f'val loss {a}')\n"
            "if args.wandb:\n    wandb.log({'val/acc': a})",
            "val loss",
            "minimize",
        ),
    ],
)
def test_the_metric_is_a_validation_one_that_the_script_reports(init, code, name, goal):
    assert init(code)["metric"] == {"name": name, "goal": goal}


@pytest.mark.parametrize(
    ("loop", "summary"), [("epoch in range(9)", "best"), ("batch in val_loader", None)]
)
def test_the_best_value_ranks_if_the_script_keeps_it_and_it_is_not_a_batchs(init, loop, summary):
    code = f"for {loop}:\n    print(f'val_loss={{loss}}')\nif loss < best_loss:\n    save()"
    assert init(code)["metric"].get("summary") == summary


@pytest.mark.parametrize(
    "lines",
    [
        ["Test [{epoch}] Loss: {other} ({wanted})", "Train [{epoch}] Loss: {other} ({other})"],
        ["[val] epoch {epoch} loss {other} acc {wanted}", "[train] epoch {epoch} acc {other}"],
        ["epoch {epoch} | valid | loss {wanted}", "epoch {epoch} | train | loss {other}"],
        ["Accuracy on validation set: {wanted}", "Accuracy on training set: {other}"],
        ["Accuracy of the network on the 10000 test images: {wanted} %"],
        ["Test accuracy (%): {wanted}"],
        ["Epoch [{epoch}/9], Train Acc: {other}%, Val Loss: {other}, Val Acc: {wanted}%"],
        ["val top-1 accuracy: {wanted} top-5 accuracy: {other}"],
        ["Mean CV accuracy: {wanted} +/- {other}", "Error: {epoch}"],
    ],
)
def test_the_log_reader_finds_the_validation_value_with_inits_metric(init, lines):
    metric = init("\n".join(f"print(f{line!r})" for line in lines))["metric"]
    readings = Readings(Job("", metric_name=metric["name"]))
    reader = PrintedMetric(metric["name"], metric.get("pattern"), readings)
    reader.feed("\n".join(lines).format(epoch=1, wanted=0.25, other=0.75).encode())
    reader.finish()
    assert readings.latest[metric["name"]] == 0.25


@pytest.mark.parametrize(
    ("code", "checkpoint"),
    [
        ("torch.save(state, 'model.pt')\ntorch.load('model.pt')", None),
        (
            "file = Path('run') / 'state.pt'\nif file.exists():\n    torch.load(file)\n"
            "torch.save(state, file)",
            {"path": "run/state.pt"},
        ),
        (
            "parser.add_argument('--resume', action='store_true')\nif args.resume:\n    load()\n"
            "def keep(name='last.pth'):\n    torch.save(state, './ckpt/%s' % name)\nkeep()",
            {"path": "ckpt/last.pth", "resume_args": "--resume"},
        ),
        ("parser.add_argument('--resume')\ntorch.save(state, 'never-read.pt')", None),
    ],
)
def test_a_checkpoint_is_named_only_if_the_script_can_resume(init, code, checkpoint):
    assert init(code).get("checkpoint") == checkpoint


def test_numbered_checkpoints_resume_from_the_highest(init, tmp_path):
    code = "parser.add_argument('--resume')\nload(args.resume)\ntorch.save(s, f'my run/e{n}.pt')"
    checkpoint = init(code)["checkpoint"]
    save(tmp_path, {"my run/e9.pt": "", "my run/e10.pt": ""})
    line = f"printf '%s,' {checkpoint['resume_args']}"
    words = subprocess.check_output(["bash", "-c", line], cwd=tmp_path, text=True)
    assert (checkpoint["path"], words) == ("my run/e*.pt", "--resume,my run/e10.pt,")


def test_outputs_is_written_for_a_model_that_the_default_list_misses(init):
    spec = init("with open(f'saved/{name}.weights9', 'wb') as file:\n    pickle.dump(model, file)")
    assert spec["outputs"] == ["${defaults}", "saved/*.weights9"]


@pytest.mark.parametrize(
    "path", [r"out\\last.x", "!a[1]*.x", "$HOME/a.x", "a/../../b.x", "# x", " "]
)
def test_an_odd_path_still_gives_a_valid_spec(init, path):
    spec = init(f"{LR}parser.add_argument('--resume')\nargs.resume\ntorch.save(m, '{path}')")
    assert spec["command"] == "python train.py --lr ${lr}"


def test_a_model_saved_outside_the_trials_folder_is_pointed_out(init):
    assert "saves to /mnt/m.pt, outside" in init("torch.save(m, '/mnt/m.pt')")["comments"]


@pytest.mark.parametrize(
    ("files", "last_line"),
    [
        ({"requirements.txt": "", "pyproject.toml": "[["}, "pip install -r requirements.txt"),
        ({"uv.lock": "", "requirements.txt": ""}, "source .venv/bin/activate"),
        (
            {"pyproject.toml": "[tool.poetry]"},
            '/poetry" install --no-root',
        ),
        ({"environment.yml": ""}, "PATH=$prefix/bin:$PATH"),
        ({"pyproject.toml": "[project]\ndependencies = ['a>=1']"}, "pip install 'a>=1'"),
        ({"setup.py": ""}, "pip install -e ."),
        ({"local.py": ""}, "pip install scikit-learn"),
    ],
)
def test_setup_follows_the_projects_files_and_installs_no_unknown_name(init, files, last_line):
    spec = init({"train.py": "import os, sklearn, local, in_house_tool", **files})
    assert spec["setup"].splitlines()[-1].endswith(last_line)
    assert "~" not in spec["setup"]


UV_PROJECT = {"pyproject.toml": "[project]\n[tool.uv]", ".python-version": "3.12\n"}


@pytest.mark.parametrize(
    ("files", "line"),
    [
        ({**UV_PROJECT, "uv.lock": ""}, "uv sync --frozen\n"),
        ({**UV_PROJECT, "uv.lock": "", ".spotrunignore": "uv.lock"}, "uv sync\n"),
        ({**UV_PROJECT, ".spotrunignore": ".python-version"}, "uv sync --python 3.12\n"),
        ({**UV_PROJECT, ".spotrunignore": ".python-*", ".python-version": "3.9;x"}, "uv sync\n"),
        ({"train.py": "# /// script\n# ///", "uv.lock": ""}, "--script train.py\n"),
        ({"conda.yml": "- pip: [-r requirements.txt]", "requirements.txt": ""}, "--file conda.yml"),
        ({"conda.yml": "", "requirements.txt": ""}, "pip install -r requirements.txt"),
    ],
)
def test_setup_keeps_the_python_and_the_packages_that_the_project_pins(init, files, line):
    assert line in init({"train.py": LR, **files})["setup"]


@pytest.mark.parametrize("in_git", [True, False])
def test_ignored_data_folders_become_data_and_nothing_else_does(init, tmp_path, in_git):
    wanted = ["data/a.csv", "my photos/cat/1.jpg", "sets/words/train.bin"]
    unwanted = ["env3/pyvenv.cfg", "env3/a.csv", ".cache/a.npy", "outputs/a.csv", "wandb/a.csv"]
    unwanted += ["old/model.pt", "old/a.csv", "private_data/kaggle.json", "notes/a.md"]
    ignored = {name.split("/")[0] for name in wanted[:2] + unwanted}
    files = dict.fromkeys([*wanted, *unwanted, "sets/words/prepare.py"], "x")
    files[".gitignore"] = "\n".join([*ignored, "*.bin"])
    if in_git:
        subprocess.run(["git", "init", "-q", tmp_path], check=True)
    spec = init(files | {"train.py": "parser.add_argument('data')\ntorch.save(m, 'old/model.pt')"})
    folders = ["data", "my photos", "sets/words"]
    assert list(spec["data"].values()) == [{"from": each, "at": each} for each in folders]
    assert spec["command"] == "python train.py data"
    assert "kaggle.json in it may be a secret" in spec["comments"]


def test_an_ignored_file_among_the_code_is_pointed_out(init):
    files = {"lib/load.py": "open('lib/rows.csv')", "lib/rows.csv": "", ".gitignore": "*.csv"}
    spec = init(files | {"train.py": "import lib.load"})
    assert "data" not in spec
    assert "git ignores lib/rows.csv, so trials will not have it" in spec["comments"]


@pytest.mark.parametrize("name", ["a b: #c.py", "$(touch x)'\".py", "${lr}.py", "-é{{keys}}.py"])
def test_the_users_text_stays_text(init, tmp_path, name):
    choice = "`touch x` ${HOME}: [a] #\n*"
    script = f"import sys\nprint(sys.argv[1:])\nif 0: p.add_argument('m', choices=[{choice!r}])"
    spec = init({name: script})
    words = command.argv(spec["command"], {})
    path = os.path.dirname(sys.executable)
    printed = subprocess.check_output(words, cwd=tmp_path, text=True, env={"PATH": path})
    assert printed == f"{[choice]}\n"
    assert not (tmp_path / "x").exists()


@pytest.mark.parametrize(
    "content",
    [
        b"\xef\xbb\xbf" + LR.replace("\n", "\r\n").encode(),
        f"# coding: latin-1\n# caf\xe9\n{LR}".encode("latin-1"),
        (LR + "a = 'x'" + " + b" * 900 + "\nprint(a)\nb = b + b\ntorch.save(m, b)").encode(),
    ],
    ids=["windows", "latin-1", "deep"],
)
def test_any_file_that_python_reads_is_read(init, content):
    assert init(content)["parameters"] == {"lr": [0.0033, 0.01, 0.03]}


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ("x = 1\nprint 'a'", "train.py was not read, because Python finds an error on line 2"),
        (LR.encode("utf-16"), "train.py was not read"),
        (b"#" * 2_000_000, "it is larger than 1 MB"),
        ({"notes.txt": ""}, "No Python script was found"),
    ],
    ids=["syntax", "utf-16", "huge", "none"],
)
def test_a_script_that_cannot_be_read_gives_an_example_and_says_why(init, files, message):
    spec = init(files)
    assert message in spec["comments"]
    assert spec["command"] == "python train.py --lr ${lr}"


def test_script_names_the_file_even_in_another_folder(tmp_path, monkeypatch):
    save(tmp_path, {"train.py": "", "other.py": LR, "specs/.keep": ""})
    monkeypatch.chdir(tmp_path)
    file = spotrun.init("specs", script="other.py")
    assert spotrun.plan(file, offline=True).command == "python other.py --lr 0.0033"
    assert YAML(typ="safe").load(file)["workdir"] == ".."
    with pytest.raises(InputError, match=r"missing\.py is not a file"):
        spotrun.init(script="missing.py")
