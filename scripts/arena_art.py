"""Makes Arena's pictures, font and sounds. It needs the `dev` extra."""

import wave
from pathlib import Path

import numpy as np
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from PIL import Image

FOLDER = Path(__file__).resolve().parents[1] / "games/arena/art"
INKS = {
    ".": (0, 0, 0, 0), "k": (12, 14, 24, 255), "w": (238, 241, 248, 255), "b": (86, 180, 250, 255),
    "n": (44, 104, 186, 255), "c": (176, 226, 255, 255), "r": (244, 96, 104, 255), "m": (158, 44, 74, 255),
    "y": (250, 214, 96, 255), "g": (66, 74, 100, 255),
}  # fmt: skip

# The left half of each; the right is its mirror image.
HEART = ".kk.. krrk. krwrk krrrr .krrr ..krr ...kr ....k"
SPRITES = {
    "player": "....kkk ..kkbbb .kbbccc .kbcbbb kbbkkkk kbkwwkk kbkwwkk kbbkkkk knbbbbb .knbbyy .knnbbb ..kknnn ....kkk",
    "bug_0": ".k..... kmk.... .kmkkkk ..krrrr .krrrrr krrwwkr krrwkkr kmrrrrr kmmkwkw .kmmkkk ..kmmmm .kmkkmk kmk..k.",
    "bug_1": "..k.... .kmk... ..kmkkk ..krrrr .krrrrr krrwwkr krrwkkr kmrrrrr kmmkkwk .kmmkkk ..kmmmm ..kmkkm ..kmk.k",
    "heart": HEART,
    "lost_heart": HEART.replace("r", "g").replace("w", "g"),
}

# Five columns for each letter, with the top row in the lowest bit.
LETTERS = {
    "A": "7e1111117e", "B": "7f49494936", "C": "3e41414122", "D": "7f4141413e", "E": "7f49494941", "F": "7f09090901",
    "G": "3e4149497a", "H": "7f0808087f", "I": "41417f4141", "J": "304040403f", "K": "7f08142241", "L": "7f40404040",
    "M": "7f020c027f", "N": "7f0408107f", "O": "3e4141413e", "P": "7f09090906", "Q": "3e4151215e", "R": "7f09192946",
    "S": "2649494932", "T": "01017f0101", "U": "3f4040403f", "V": "0f3040300f", "W": "7f2018207f", "X": "6314081463",
    "Y": "0304780403", "Z": "6151494543", "0": "3e5149453e", "1": "44427f4040", "2": "6251494946", "3": "2241494936",
    "4": "1814127f10", "5": "2745454539", "6": "3e49494932", "7": "0171090503", "8": "3649494936", "9": "264949493e",
    "+": "08083e0808", "-": "0808080808", ".": "0060600000", " ": "0000000000",
}  # fmt: skip

SAMPLE_RATE = 22_050
SOUNDS = {  # seconds, first and last pitch, and the share of noise
    "shot": (0.09, 1300, 380, 0.0),
    "pop": (0.18, 320, 60, 0.6),
    "hurt": (0.3, 160, 45, 0.3),
    "wave": (0.35, 330, 880, 0.0),
}


def make_pictures():
    for name, half in SPRITES.items():
        pixels = np.array([[INKS[ink] for ink in row + row[-2::-1]] for row in half.split()], np.uint8)
        Image.fromarray(pixels.repeat(3, axis=0).repeat(3, axis=1)).save(FOLDER / f"{name}.png")
    rows, columns = np.mgrid[-16:16, -16:16] + 0.5
    light = np.random.default_rng(0).normal(0, 0.16, rows.shape) - (rows + columns) / 30
    shades = np.array([(40, 46, 66), (56, 64, 88), (74, 83, 110), (98, 108, 138)])[np.digitize(light, [-0.3, 0.1, 0.5])]
    shades[np.hypot(rows, columns) > 15] = INKS["k"][:3]
    Image.fromarray(np.dstack([shades, 255 * (np.hypot(rows, columns) < 16)]).astype(np.uint8)).save(
        FOLDER / "rock.png"
    )


def make_font(dot=128):
    def glyph(columns):
        pen = TTGlyphPen(None)
        for x, bits in enumerate(bytes.fromhex(columns)):
            for y in (6 - row for row in range(7) if bits >> row & 1):
                pen.moveTo((x * dot, y * dot))
                for right, up in (0, 1), (1, 1), (1, 0):
                    pen.lineTo(((x + right) * dot, (y + up) * dot))
                pen.closePath()
        return pen.glyph()

    glyphs = {".notdef": glyph("7f4141417f")} | {
        f"uni{ord(letter):04X}": glyph(code) for letter, code in LETTERS.items()
    }
    font = FontBuilder(8 * dot)
    font.setupGlyphOrder(list(glyphs))
    font.setupCharacterMap(
        {ord(case): f"uni{ord(letter):04X}" for letter in LETTERS for case in (letter, letter.lower())}
    )
    font.setupGlyf(glyphs)
    font.setupHorizontalMetrics({name: (6 * dot, getattr(shape, "xMin", 0)) for name, shape in glyphs.items()})
    font.setupHorizontalHeader(ascent=7 * dot, descent=-dot)
    font.setupNameTable({"familyName": "Arena Dots", "styleName": "Regular"})
    font.setupOS2()
    font.setupPost()
    font.save(FOLDER / "dots.ttf")


def make_sounds():
    for name, (seconds, first, last, noise) in SOUNDS.items():
        count = int(seconds * SAMPLE_RATE)
        square = np.sign(np.sin(2 * np.pi * np.geomspace(first, last, count).cumsum() / SAMPLE_RATE))
        sound = ((1 - noise) * square + noise * np.random.default_rng(0).uniform(-1, 1, count)) * np.linspace(
            1, 0, count
        ) ** 2
        with wave.open(str(FOLDER / f"{name}.wav"), "wb") as file:
            file.setparams((1, 2, SAMPLE_RATE, count, "NONE", ""))
            file.writeframes((6000 * sound).astype("<i2").tobytes())


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    make_pictures()
    make_font()
    make_sounds()
