from pathlib import Path

import nbformat
import pytest
from jupyter_client.manager import AsyncKernelManager
from jupyter_core.utils import run_sync
from nbclient import NotebookClient

pytestmark = pytest.mark.slow

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))
SMALL = """
width, training, tested, effort, shares = 4, 64, 8, 0.01, [0.5, 0.25]
runs, steps = 32, 2000
"""


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    """One kernel for all the notebooks, so that they share compiled code."""
    manager = AsyncKernelManager()
    run_sync(manager.start_kernel)(cwd=tmp_path_factory.mktemp("notebooks"))
    yield manager
    run_sync(manager.shutdown_kernel)(now=True)


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_is_stored_without_outputs_and_runs_at_a_small_size(path, kernel):
    notebook = nbformat.read(path, 4)
    nbformat.validate(notebook)
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert not any(cell.outputs or cell.execution_count for cell in code)
    for cell in code:
        if "parameters" in cell.metadata.get("tags", ()):
            cell.source += SMALL
    notebook.cells.insert(0, nbformat.v4.new_code_cell("%reset -f"))
    client = NotebookClient(notebook, km=kernel, timeout=600)
    try:
        client.execute()
    finally:
        client.kc.stop_channels()
    for cell in code:
        if cell.source.splitlines()[-1].startswith("plots."):
            assert "image/png" in cell.outputs[-1].data
