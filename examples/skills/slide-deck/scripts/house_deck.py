"""Writes a deck in the house style."""

from pptx import Presentation
from pptx.dml.color import RGBColor

HOUSE_BLUE = RGBColor(0x14, 0x56, 0xB8)
MAX_POINTS = 5


def save_deck(path, title, slides):
    """`slides` has the points for each heading."""
    deck = Presentation()
    _add_slide(deck, deck.slide_layouts[0], title)
    for heading, points in slides.items():
        if len(points) > MAX_POINTS:
            raise ValueError(f"{heading!r} has over {MAX_POINTS} points. Split it.")
        slide = _add_slide(deck, deck.slide_layouts[1], heading)
        slide.placeholders[1].text = "\n".join(points)
    deck.save(path)
    print(f"Saved {path}, with {len(deck.slides)} slides.")


def _add_slide(deck, layout, heading):
    slide = deck.slides.add_slide(layout)
    slide.shapes.title.text = heading
    font = slide.shapes.title.text_frame.paragraphs[0].font
    font.color.rgb = HOUSE_BLUE
    font.bold = True
    return slide
