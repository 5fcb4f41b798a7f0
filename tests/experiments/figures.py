"""A cheaper way to check an experiment's figures, since saving one draws it four times."""

from jaxtd import plots


def save_only(monkeypatch, *names):
    """Write the figures called `names`. The others are drawn once, so an error still shows."""
    save = plots.save

    def save_or_draw(ax, path):
        if path.name in names:
            return save(ax, path)
        ax.figure.set_layout_engine("none")
        ax.figure.draw_without_rendering()
        return path, path

    monkeypatch.setattr(plots, "save", save_or_draw)
