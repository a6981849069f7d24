import re
import shutil
import subprocess

import numpy as np
import pytest

import simbridge
from simbridge.runs.metrics import mean_and_margin

HOSTILE = '<img src=x onerror="document.title=1"> $x_$'


@pytest.mark.parametrize(("count", "t_value"), [(2, 12.706), (5, 2.776), (10, 2.262), (30, 2.045)])
def test_the_band_is_students_interval(count, t_value):
    values = np.random.default_rng(0).normal(size=(count, 1))
    mean, margin = mean_and_margin(np.vstack([values, [[np.nan]]]))
    assert (mean, margin) == pytest.approx((values.mean(), t_value * values.std(ddof=1) / count**0.5), rel=3e-3)


def test_the_report_opens_in_a_browser(cli, tmp_path):
    if not shutil.which("chromium"):
        pytest.skip("needs Chromium")
    cli("train", "cartpole", "--seeds", "0-1,5", "--steps", 5000, "--out", "group")
    simbridge.train("cartpole", steps=5000, overrides={"ppo.gamma": 0.5}, out=tmp_path / HOSTILE, progress=False)
    cli("report", "group", HOSTILE)
    page = tmp_path / "report.html"
    options = "--headless", "--no-sandbox", "--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"
    command = [
        "chromium",
        *options,
        f"--user-data-dir={tmp_path}/profile",
        "--dump-dom",
        f"{page.as_uri()}#cart.entropy",
    ]
    document = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout

    assert "<title>simbridge report</title>" in document
    assert "&lt;img src=x" in document
    assert re.findall(r"<figure><figcaption>([\w.]+)</figcaption><svg", document) == ["brains.cart.entropy"]
    differing = document[document.index('id="differing"') : document.index("<details>")]
    assert re.findall(r"<tr><th>([\w.]+)</th>", differing) == ["seed", "brains.cart.ppo.gamma"]
    assert document.count('src="data:image/gif') == 2
    assert document.count('id="band"') == document.count("<svg")
    assert not re.findall(r'(?:src|href)="(?!data:|#)', document)


@pytest.mark.parametrize(
    ("ending", "reason"),
    [
        ("", "draws nothing"),
        ("raise SystemExit(3)", "3"),
        (
            "import simbridge\nplain = game\ndef game(app):\n    plain(app)\n"
            "    app.add_systems(simbridge.Render, draw)\ndef draw():\n    {}['<b>']",
            "KeyError",
        ),
    ],
)
def test_a_report_says_why_it_has_no_clip_and_takes_metrics_that_are_null(ending, reason, cli, tmp_path):
    source = "from simbridge import load_game\ndef game(app):\n    load_game('cartpole')(app)\n"
    source += "    app.schedules[__import__('simbridge').Render].clear()\n"
    (file := tmp_path / "mine.py").write_text(source, "utf-8")
    run = simbridge.train(file, steps=2000, out=tmp_path / "run", progress=False, overrides={"eval.episodes": 0})
    file.write_text(source + ending, "utf-8")
    with (run.run / "metrics.jsonl").open("a", encoding="utf-8") as metrics:
        metrics.write('{"steps": 9000, "seconds": null, "brains": {"cart": {"mean_return": null}}}\n')
    cli("report", "run")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert re.search(f"No clip: [^<]*{reason}", page)
    assert "brains.cart.mean_return" in page
