"""The HTML page and the charts, and names that try to be more than text."""

import csv
import re
import shutil
import subprocess
from xml.etree import ElementTree

import pytest
from program import attnbench
from result_files import CARD, save, sweep_rows, timed, untimed

SVG = "{http://www.w3.org/2000/svg}"
NAME = '=1+1|<script>alert("&")</script>]]>[a](b)'


@pytest.fixture
def hostile(tmp_path):
    control = NAME + "\x1b[2J\x00\uffff\n# heading"
    rows = [
        timed(2, "naive", size=NAME),
        timed(1, NAME, size=NAME, variant=control, note=control),
        untimed("crashed", NAME, 2, reason=control),
    ]
    environment = {**CARD, "device": control, "versions": {NAME: NAME}}
    return save(tmp_path / "hostile.json", *rows, name=NAME, environment=environment)


def chromium(page, *flags):
    program = shutil.which("chromium") or shutil.which("chromium-browser") or pytest.skip("needs Chromium")
    command = [program, "--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking"]
    command += [f"--user-data-dir={page.parent / 'profile'}", *flags, page.as_uri()]
    return subprocess.run(command, capture_output=True, text=True, check=True, timeout=300).stdout


def test_the_svg_has_the_five_charts(tmp_path):
    attnbench("report", save(tmp_path / "r.json", *sweep_rows()), "-o", tmp_path / "charts.svg")
    root = ElementTree.parse(tmp_path / "charts.svg").getroot()
    titles = [text.text.split(":")[0] for text in root.iter(SVG + "text") if text.get("class") == "title"]
    assert titles == ["Time in ms", "TFLOP/s", "Speed-up over naive", "Peak memory", "Roofline in TFLOP/s"]
    assert {"line", "band", "wall", "cross", "guide"} <= {
        path.get("class") for path in root.iter(SVG + "path")
    }


def test_a_chart_says_when_batch_changes_along_a_line(tmp_path):
    rows = [timed(1, seq=seq, case={"batch": 8 // seq}, tokens=8) for seq in (2, 4)]
    assert "batch = tokens / seq" in attnbench("report --format svg", save(tmp_path / "r.json", *rows)).stdout


def test_the_page_loads_nothing(tmp_path):
    html = attnbench("report --format html", save(tmp_path / "r.json", *sweep_rows())).stdout
    assert not re.search(r"<script|<link|src=|href=|url\(|@import", html)


@pytest.mark.parametrize(
    ("flags", "paper"),
    [([], "rgb(255, 255, 255)"), (["--blink-settings=preferredColorScheme=0"], "rgb(13, 17, 23)")],
    ids=["light", "dark"],
)
def test_a_browser_lays_the_page_out(tmp_path, flags, paper):
    html = attnbench("report --format html", save(tmp_path / "r.json", *sweep_rows())).stdout
    probe = """<script>
      const charts = [...document.querySelectorAll("svg")];
      const clipped = charts.flatMap(chart => [...chart.querySelectorAll("text")].filter(text => {
        const box = text.getBBox(), view = chart.viewBox.baseVal;
        return box.x < 0 || box.x + box.width > view.width || box.y + box.height > view.height;
      }));
      const paper = getComputedStyle(document.body).backgroundColor;
      document.title = `${charts.length} charts, ${clipped.length} clipped, on ${paper}`;
    </script></body>"""
    page = tmp_path / "page.html"
    # The page's own policy forbids every script, the probe included.
    page.write_text(re.sub(r"<meta http-equiv.*", "", html).replace("</body>", probe))
    assert f"<title>5 charts, 0 clipped, on {paper}</title>" in chromium(page, "--dump-dom", *flags)


def test_names_stay_text_in_a_browser(hostile, tmp_path):
    attnbench("report", hostile, "-o", tmp_path / "page.html")
    dom = chromium(tmp_path / "page.html", "--dump-dom")
    assert "<script" not in re.sub(r'="[^"]*"', "", dom)
    assert '<h1>attnbench: =1+1|&lt;script&gt;alert("&amp;")&lt;/script&gt;]]&gt;[a](b)</h1>' in dom


def test_names_stay_text_in_xml(hostile):
    svg = ElementTree.fromstring(attnbench("report --format svg", hostile).stdout)
    assert NAME in [text.text for text in svg.iter(SVG + "text")]
    junit = ElementTree.fromstring(attnbench("diff --format junit", hostile, hostile, status=1).stdout)
    assert junit.find(".//testcase").get("classname") == "attnbench." + NAME


def test_names_stay_text_in_csv_markdown_and_a_terminal(hostile):
    rows = list(csv.DictReader(attnbench("report --format csv", hostile).stdout.splitlines()))
    assert rows[1]["impl"] == "'" + NAME
    assert not any(field.startswith("=") for row in rows for field in row.values())
    markdown = attnbench("report --format md", hostile).stdout
    markdown += attnbench("diff --format md", hostile, hostile, status=1).stdout
    assert not re.search(r"<script|1\+1\||\[a\]\(|\n# heading", markdown)
    assert not re.search("[\x00\x1b]", attnbench("report", hostile).stdout)
