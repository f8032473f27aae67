"""A report's panels as Plotly figures, for notebooks and scripts."""

from plotly import graph_objects

from analysis.document.page import Figure, ReportPage
from analysis.markup.math_text import convert_to_plain
from analysis.plots import style


def create_plotly_figures(page: ReportPage) -> dict[str, graph_objects.Figure]:
    """Return a figure per panel. Each has Plotly's own title and legend, which the page draws in HTML."""
    figures = {}
    for stem, figure in page.index_blocks(Figure).items():
        for panel in figure.panels:
            plot = graph_objects.Figure(panel.plot)
            title = f"{figure.title}: {panel.title}" if panel.title else figure.title
            plot.update_layout(
                template=style.TEMPLATE,
                title=style.escape_text(title),
                showlegend=bool(figure.legend),
                margin={"t": 48},
            )
            listed_arms = set()
            for trace in plot.data:
                is_listed = trace.meta is not None and trace.meta not in listed_arms
                trace.update(legendgroup=trace.meta, showlegend=is_listed)
                listed_arms.add(trace.meta)
            figures[stem if len(figure.panels) == 1 else f"{stem}/{convert_to_plain(panel.title)}"] = plot
    return figures
