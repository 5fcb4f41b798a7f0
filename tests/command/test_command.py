import inspect
import os

import pytest

import jaxtd
from jaxtd.command import inspect_file as inspect_command
from jaxtd.command import main
from jaxtd.command.startup import trim_cache
from tests.experiments.figures import save_only
from tests.experiments.tiny import FEATURES, MODULE, TOML, contents, write_tiny


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    # The cache is a global setting, so other tests would get it.
    for module in ("run_experiment", "inspect_file", "plot_results"):
        monkeypatch.setattr(f"jaxtd.command.{module}.start_jax", lambda: None)
    return lambda line: (main(line.split()), *capsys.readouterr())


def test_init_writes_a_valid_file_and_never_replaces_one(command, tmp_path):
    assert command("init h-sweep")[0] == 0
    written, bundled = map(jaxtd.read_experiment, ("h-sweep.toml", "h-sweep"))
    assert written.model_dump() == bundled.model_dump()
    (tmp_path / "h-sweep.toml").write_text("edited")
    code, _, error = command("init h-sweep")
    assert code == 1 and "exists already" in error
    assert (tmp_path / "h-sweep.toml").read_text() == "edited"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("init hsweep", "Did you mean 'h-sweep'?"),
        ("run absent.toml --out out", "neither a file nor a bundled experiment"),
        ("run tiny.toml --out own.py", "own.py is a file"),
        ("run tiny.toml --out out --processes 2", "--process-id together"),
        ("run tiny.toml --out out --set h", "--set takes KEY=VALUE"),
        ("run tiny.toml --out out --set h=.5", "as in a TOML file"),
        ("plot absent", "There is no folder absent"),
        ("plot .", "Run the experiment to its end"),
        ("inspect absent.csv", "There is no file absent.csv"),
        ("inspect own.py --counts --state s", "--counts is for a matrix and --state for a log"),
    ],
)
def test_an_error_is_one_line_and_an_exit_code(command, tmp_path, line, message):
    write_tiny(tmp_path)
    code, output, error = command(line)
    assert (code, output, error.count("\n")) == (1, "", 1)
    assert error.startswith("jaxtd: error: ") and message in error


@pytest.mark.slow
@pytest.mark.usefixtures("ctrl_c")
def test_a_stopped_or_failed_run_shows_in_the_exit_code(command, tmp_path, monkeypatch, capsys):
    write_tiny(tmp_path)
    line = "run tiny.toml --out out --no-figures"
    monkeypatch.setenv("TROUBLE", "SIGINT")
    code, _, error = command(line)
    assert code == 130 and "Piece 2 of 3" in error and "Run this again to carry on" in error
    monkeypatch.setenv("TROUBLE", "raise")
    code, output, error = command(line)
    assert code == 1 and "Failed, own,h=0.01: " in output and "1 of 3 pieces failed" in error
    with pytest.raises(ArithmeticError):
        command(line + " --debug")
    capsys.readouterr()
    monkeypatch.delenv("TROUBLE")
    code, output, error = command(line + " --quiet")
    assert (code, error) == (0, "") and "gain in θ" in output


def test_a_dry_run_lists_the_overridden_pieces_and_writes_nothing(command, tmp_path):
    write_tiny(tmp_path)
    code, output, _ = command("run tiny.toml --out out --dry-run --set h=1 --set sweep.seed=[4,2]")
    assert code == 0 and not (tmp_path / "out").exists()
    assert output.startswith("to do   own,h=1.0,seed=4\nto do   own,h=1.0,seed=2\n2 pieces: 0 done")
    code, _, error = command("run tiny.toml --dry-run --set times.spacing=evn")
    assert code == 1 and "Did you mean 'even'?" in error


@pytest.mark.slow
def test_plot_solves_nothing_and_runs_a_users_module_only_if_asked(command, tmp_path, monkeypatch):
    own = '{ kind = "function", function = "own:features" }'
    write_tiny(tmp_path).write_text(TOML.replace(f'{{ kind = "given", rows = {FEATURES} }}', own))
    (tmp_path / "own.py").write_text(f"{MODULE}features = lambda _: {FEATURES}")
    assert command("run tiny.toml --out out --no-figures --set h=0.01")[0] == 0
    before = contents(tmp_path / "out")
    save_only(monkeypatch)
    monkeypatch.delattr("jaxtd.experiments.transform_piece.compare")
    code, output, note = command("plot out --at h=0.01")
    assert code == 0 and "distance,h=0.01" in output and "energy" not in output
    assert "They would run own:features" in note
    code, output, note = command("plot out --inputs .")
    assert (code, note) == (0, "") and "energy-own,h=0.01" in output
    assert contents(tmp_path / "out") == before


def test_the_cache_keeps_its_newest_whole_entries_up_to_the_limit(tmp_path):
    sizes = {"notes.txt": 9, "old-cache": 4, "kept-cache": 4, "cut-cache": 0, "new-cache": 4}
    for time, (name, size) in enumerate(sizes.items()):
        (tmp_path / name).write_bytes(bytes(size))
        os.utime(tmp_path / name, (time, time))
    trim_cache(tmp_path, 10)
    assert {path.name for path in tmp_path.iterdir()} == {"notes.txt", "kept-cache", "new-cache"}


def test_inspect_describes_a_matrix_and_a_log(command, tmp_path):
    (tmp_path / "p.csv").write_text(",a,b\na,50,50\nb,25,75\n")
    code, output, notes = command("inspect p.csv --discount 0.5")
    assert code == 0 and "'a': 0.3333, 'b': 0.6667" in output and "discount 0.5" in output
    assert notes.startswith("jaxtd: note: p.csv: ")
    (tmp_path / "log.csv").write_text("from,to,n\nx,y,20\ny,x,10\ny,y,20\n")
    code, output, _ = command("inspect log.csv --state from --next-state to --count n")
    assert code == 0 and "'x': 0.25, 'y': 0.75" in output


def test_inspect_takes_a_logs_options_and_ends_on_the_cause_of_a_refusal(command, tmp_path):
    (tmp_path / "log.csv").write_text("day,s,over,reward\n4,y,1,0\n3,x,0,0\n2,?,0,0\n1,x,0,0\n")
    code, output, _ = command("inspect log.csv --state s --done over --time day --missing ?")
    assert code == 0 and "episodic" in output and "'x': 0.5, 'y': 0.5" in output
    code, _, error = command("inspect log.csv --state s")
    assert code == 1 and "--decimal" not in error and "ignored the column 'reward'" in error
    assert "'day' fall" in error.splitlines()[-1] and "--time" in error.splitlines()[-1]


def test_inspect_has_an_option_for_each_argument_of_the_readers():
    options = {"read_matrix": inspect_command._MATRIX, "read_log": inspect_command._LOG}
    for reader, own in options.items():
        arguments = inspect.signature(getattr(jaxtd, reader)).parameters.keys() - {"path", "start"}
        assert arguments == (inspect_command._SHARED | own).keys()
