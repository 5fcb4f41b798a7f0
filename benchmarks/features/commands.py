"""The command. Each case returns its arguments, and the exit code if that is not 0."""

from pathlib import Path

from . import Case, chains, scaled

GARNET = 'kind = "garnet"\nn = 12'
LINEAR = 'kind = "linear"\nfeatures = { kind = "random", size = 4 }'
MLP = 'kind = "mlp"\nfeatures = { kind = "random", size = 4 }'
UNIFORM = 'kind = "uniform"\nlow = -1\nhigh = 1'
AFFINE, LEARNED = 'kind = "affine"', 'kind = "learned"\neffort = 0.05'


def run(seed, process=GARNET, value=LINEAR, starts=UNIFORM, count=32, transform=AFFINE, more=""):
    Path("study.toml").write_text(
        f"seed = {seed}\n[process]\n{process}\n[value]\n{value}\n[starts]\n{starts}\n"
        f"count = {count}\n[times]\nhorizon = 100\n[transforms.main]\n{transform}\n{more}"
    )
    return ["run", "study.toml", "--out", f"out-{seed}", "--quiet"], 0


def sweep(count, seed):
    return run(seed, more=f"[sweep]\nh = {[0.01 * (i + 1) / count for i in range(count)]}")


def inspect(write, *options):
    return lambda size, seed: (["inspect", str(write(size, seed)), *options], 0)


def from_matrix(entries, seed):
    path = chains.matrix_file("csv", entries, seed)
    return run(seed, f'kind = "matrix"\npath = "{path}"\nrewards = 1')


def from_log(rows, seed):
    rewards = 'reward = "reward"\nreward_on = "arriving"'
    return run(seed, f'kind = "log"\npath = "{chains.log_file(rows, seed)}"\n{rewards}')


def learned(count, seed):
    return run(seed, value=MLP, starts='kind = "nearby"', count=count, transform=LEARNED)


def bundled(name):
    return Case(lambda _, seed: (["run", name, "--out", f"out-{seed}", "--quiet"], 0))


CASES = (
    {
        "jaxtd --help": Case(lambda _, seed: (["--help"], 0)),
        "jaxtd init": Case(lambda _, seed: (["init", ("h-sweep", "frozen-lake")[seed % 2]], 0)),
        "jaxtd run, a misspelt key": Case(lambda _, seed: (run(seed, more="efort = 1")[0], 1)),
    }
    | scaled(
        "entries",
        25,
        100_000,
        {
            "jaxtd inspect, a matrix": inspect(lambda *at: chains.matrix_file("csv", *at)),
            "jaxtd run, a matrix": from_matrix,
        },
    )
    | scaled(
        "rows",
        1000,
        100_000,
        {
            "jaxtd inspect, a log": inspect(chains.log_file, "--state", "state"),
            "jaxtd run, a log": from_log,
        },
    )
    | scaled("starts", 1, 256, {"jaxtd run, affine T": lambda count, seed: run(seed, count=count)})
    | scaled("starts", 1, 32, {"jaxtd run, learned T, effort 0.05": learned})
    | scaled("pieces", 1, 8, {"jaxtd run, a sweep": sweep})
    | {
        f"jaxtd run {name}": bundled(name)
        for name in ("baird", "four-rooms", "example-4-1", "frozen-lake", "h-sweep")
    }
    | {"jaxtd reproduce": Case(lambda _, seed: (["reproduce", "--out", f"out-{seed}"], 0))}
)
