"""The charts' colours. A page swaps each for its partner in the dark theme; a download does not."""

INK = "#1d232b"
MUTED = "#59636f"
LINE = "#dcdfe3"
WASH = "#f1f2f4"
SURFACE = "#ffffff"
BLUE = "#1f66b3"
ORANGE = "#b85c00"
GREEN = "#1a7a58"
PURPLE = "#8a4fa8"
RED = "#b8322a"

DARK = {
    INK: "#e6e9ed",
    MUTED: "#a0aab6",
    LINE: "#363d47",
    WASH: "#242a32",
    SURFACE: "#1b2027",
    BLUE: "#7ab4f5",
    ORANGE: "#f0ad5e",
    GREEN: "#62c9a0",
    PURPLE: "#cb9fe6",
    RED: "#f58f87",
    "#000000": "#e6e9ed",  # A plugin's own black would vanish.
}
