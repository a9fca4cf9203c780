"""Drawing primitives of a tree diagram. Coordinates are in pixels from the top left corner."""

from dataclasses import dataclass, replace

from hornbeam.plotting.style import TEXT_COLOR

Point = tuple[float, float]


@dataclass(frozen=True)
class Box:
    """A filled rectangle with an optional border."""

    x: float
    y: float
    width: float
    height: float
    fill: str
    border: str | None = None
    border_width: float = 1.0
    radius: float = 0.0  # of the corners
    is_dashed: bool = False


@dataclass(frozen=True)
class Text:
    """One line of text."""

    x: float
    y: float  # of the baseline
    text: str
    anchor: str = "middle"  # or "start" or "end"
    is_bold: bool = False
    color: str = TEXT_COLOR


@dataclass(frozen=True)
class EdgePath:
    """The path of an edge: a line segment, a cubic Bézier curve and another line segment."""

    points: tuple[Point, ...]  # the start, four control points and the end
    width: float
    color: str


@dataclass(frozen=True)
class Group:
    """The shapes of one node, edge label or legend."""

    role: str  # "node", "answer" (an edge label) or "legend"; part of the SVG class name
    shapes: list[Box | Text]
    tooltip: str = ""  # the full text, if the shapes abbreviate it

    def translate(self, x: float, y: float) -> Group:
        return replace(self, shapes=[replace(shape, x=shape.x + x, y=shape.y + y) for shape in self.shapes])


@dataclass(frozen=True)
class Drawing:
    """A positioned tree diagram, ready for rendering."""

    width: float
    height: float
    edges: list[EdgePath]
    groups: list[Group]
