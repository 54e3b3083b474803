import numpy as np
import pytest
import torch
import trimesh
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from matplotlib import font_manager
from torch_geometric.data import Batch, Data

from torsor_pyg import plot
from torsor_pyg.plot import _text
from torsor_pyg.potentials import to_local
from torsor_pyg.render import camera_rig, view_graph
from torsor_pyg.transforms import RandomGauge, TangentFrames


def test_a_view_graph_is_drawn_the_same_in_every_gauge():
    data = view_graph(camera_rig("ring", 4), torch.rand(4, 1, 8, 8))
    (cameras, pictures, _), (moved, *_) = (plot.plot_view_graph(graph).axes for graph in (data, RandomGauge()(data)))
    np.testing.assert_allclose(
        *([text.get_position_3d() for text in axes.texts] for axes in (cameras, moved)), atol=1e-5
    )
    assert len(pictures.images) == 4 and set(pictures.collections[0].get_array().round()) == {90, 180}
    with pytest.raises(ValueError, match="one at a time"):
        plot.plot_view_graph(Batch.from_data_list([data, data]))


def test_the_frustrated_edges_get_the_colour():
    data = view_graph(torch.eye(3).repeat(3, 1, 1)).update({"x": torch.tensor([[2.0], [0], [0]]), "x_irreps": "1x0e"})
    lines = plot.plot_frustration(data, pos=torch.tensor([[5.0, 5], [0, 0], [1, 0]])).axes[0].collections[0]
    assert (
        [4 * (segment == 5).any() for segment in lines.get_segments()]
        == lines.get_array().tolist()
        == [0, 0, 4, 4, 4, 4]
    )


def test_arrows_point_the_worlds_way_and_only_those_in_sight_are_drawn():
    ball = trimesh.creation.icosphere(2)
    mesh = RandomGauge()(TangentFrames()(Data(pos=torch.tensor(ball.vertices), face=torch.tensor(ball.faces.T))))
    up = to_local(torch.tensor([0.0, 0, 1]).double().expand(162, 3), mesh.basis)
    arrows = plot.plot_vector_field(mesh, up, elevation=0).axes[0].collections[1]
    assert 70 < arrows.N < 100 and arrows.V.min() >= -1e-6 and arrows.V.max() > 0.99


def test_confusion_has_the_truth_in_rows_and_names_as_plain_text(tmp_path):
    figure = plot.plot_confusion(torch.tensor([0, 0, 1]), torch.tensor([0, 1, 1]), ["$a^$", "b"])
    assert figure.axes[0].images[0].get_array().tolist() == [[50, 50], [0, 100]]
    figure.savefig(tmp_path / "a.png")
    with pytest.raises(ValueError, match="argmax"):
        plot.plot_confusion(torch.tensor([0, 1]), torch.rand(2, 2), ["a", "b"])


@pytest.mark.parametrize(
    ("row", "titles"),
    [("1,8,2.5,,", ["Training loss"]), ("1,8,2.5,50,nan", ["Training loss", "Validation accuracy (%)"])],
)
def test_learning_curves_have_a_panel_only_for_what_was_measured(row, titles, tmp_path):
    (tmp_path / "metrics.csv").write_text(f"epoch,step,loss,val_accuracy,val_map\n{row}\n")
    assert [axes.get_title() for axes in plot.plot_learning_curves(tmp_path).axes] == titles


def write_font(path, character):
    pen = TTGlyphPen(None)
    pen.moveTo((0, 0))
    pen.lineTo((500, 700))
    pen.lineTo((900, 0))
    pen.closePath()
    glyph = pen.glyph()
    font = FontBuilder(1000)
    font.setupGlyphOrder([".notdef", "only"])
    font.setupCharacterMap({ord(character): "only"})
    font.setupGlyf({".notdef": glyph, "only": glyph})
    font.setupHorizontalMetrics({".notdef": (1000, 0), "only": (1000, 0)})
    font.setupHorizontalHeader(ascent=800, descent=-200)
    font.setupNameTable({"familyName": "One Character", "styleName": "Regular"})
    font.setupOS2()
    font.setupPost()
    font.save(path)


@pytest.mark.filterwarnings("error:Glyph")
def test_a_chinese_name_is_drawn_with_an_installed_font_that_has_it(tmp_path, monkeypatch):
    write_font(tmp_path / "one.ttf", "椅")
    monkeypatch.setattr(font_manager, "findSystemFonts", lambda: [str(tmp_path / "one.ttf")])
    monkeypatch.setattr(font_manager.fontManager, "ttflist", list(font_manager.fontManager.ttflist))
    _text._installed_fonts.cache_clear()
    (run := tmp_path / "椅").mkdir()
    (run / "metrics.csv").write_text("epoch,loss\n1,2\n")
    figures = [
        plot.plot_confusion(torch.tensor([0, 1]), torch.tensor([0, 0]), ["椅", "desk"]),
        plot.plot_learning_curves(run),
        plot.plot_retrieval({tmp_path / "椅.off": {tmp_path / "椅2.off": 0.5}}),
    ]
    _text._installed_fonts.cache_clear()
    for figure in figures:
        figure.savefig(tmp_path / "figure.png")
    assert len(figures[0].axes[0].get_yticklabels()[0].get_fontfamily()) == 2
