import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
FOLDERS = ["cli", "client", "coordinator", "doctor", "kernels", "model", "planner", "worker"]


def test_guide_quotes_messages_that_the_code_has():
    code = "".join(path.read_text() for name in FOLDERS for path in (ROOT / name).rglob("*.cc"))
    code = re.sub(r'"\s+"', "", code)  # Joins literals that span lines.
    guide = (ROOT / "docs" / "troubleshooting.md").read_text().partition("\n## Cards\n")[2]
    cells = re.findall(r"^\| (`.*?`) \|", guide, re.MULTILINE)
    pieces = [
        piece.strip()
        for cell in cells
        for message in re.findall("`(.*?)`", cell)
        for piece in message.split("…")
    ]
    assert len(pieces) > 40
    assert [piece for piece in pieces if piece not in code] == []
