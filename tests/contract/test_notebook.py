"""What a step shows, and the habits of a notebook."""

import re

import pytest

from codeact import Sandbox
from codeact.prompting.observations import Observer
from tests.support.images import SLIM, WITH_MORE
from tests.support.wheels import index

IMAGE = "[1 image kept for the user]"
HTML = "from IPython.display import HTML, Markdown, clear_output, display\n"
WIDE = "import pandas as pd; df = pd.DataFrame({f'column_{n}': ['w' * 80] for n in range(12)})\n"
PLOT = "import matplotlib.pyplot as plt\n"


def seen(box, code):
    return Observer().whole(box.run(code))


@pytest.fixture
def more(shared_sandboxes):
    if WITH_MORE not in shared_sandboxes:
        shared_sandboxes[WITH_MORE] = Sandbox(WITH_MORE)
    return shared_sandboxes[WITH_MORE]


@pytest.mark.parametrize(
    ("code", "text"),
    [
        (
            f"{HTML}print(1); display(HTML('<p>a &lt; b<script>x</script>')); print(2)",
            "1\na < b\n2",
        ),
        (f"{HTML}print('é', end=''); display(Markdown('# a'), 3); HTML('<i>b')", "é\n# a\n3\nb"),
        (f"{HTML}for n in range(40): clear_output(); display(HTML(f'{{n}}')); print(n)", "39\n39"),
        (f"{HTML}print('last'); clear_output(wait=True)", "last"),
        (f"{HTML}h = display(HTML('0'), display_id=True); print('x'); h.update(HTML('9'))", "9\nx"),
        (f"{HTML}print('x' * 10**6); display(HTML('end'))", r"x+\n\[.*left out.*\]\nx+\nend"),
        (
            f"{HTML}for n in range(300): display(HTML(f'{{n}}'))",
            r"0\n1\n[\d\n]+\n299\n.*\n.*100 disp.*",
        ),
        ("from IPython.core.display import HTML, display; display(HTML('<p>old'))", "old"),
        (f"{HTML}HTML('<title>t</title>10<sup>3</sup> H<sub>2</sub>O')", r"10\^3 H_2O"),
        (f"{HTML}HTML('<pre><code>if a:\\n    <b>b</b>\\n</code></pre>c  d')", "if a:\n    b\nc d"),
        (
            f"{HTML}HTML('<table><tr><th colspan=2>a<th rowspan=3>b<th>c"
            "<tr><td rowspan=x>1<td rowspan=2>2<td>3<tr><td>4<td>5</table><table><tr><td>6<td>7')",
            re.escape("| a | | b | c\n| 1 | 2 | | 3\n| 4 | | | 5\n| 6 | 7"),
        ),
        ("%time 3 + 4;", r"CPU.*\nWall.*"),
        (
            "import asyncio\nfrom asyncio import run\n"
            "async def f(n): return await asyncio.sleep(0.01, n)\n"
            "a = asyncio.new_event_loop().run_until_complete(f(1)); t = asyncio.create_task(f(3))\n"
            "b = asyncio.get_event_loop().run_until_complete(asyncio.gather(f(2), t))\n"
            "await f([a, *b, run(f(4))])",
            r"Value: \[1, 2, 3, 4\]",
        ),
        ("import asyncio; asyncio.get_running_loop()", r"(?s).*only in a step that awaits.*"),
        ("'a;'  # and;", "Value: 'a;'"),
        ("print('é'); 6 * 7 ;  # quiet", "é"),
        ("%matplotlib inline\n%matplotlib qt\n%config InlineBackend.x = 1\n1", "Value: 1"),
        ("%time n = 6\nm = %time n * 7\n%time m", r"(CPU times.*\nWall time.*\n){3}Value: 42"),
        ("def f(k):\n    %time j = k + 1\n    return j\nf(1)", r"CPU.*\nWall.*\nValue: 2"),
        ("# why\n%%time\nimport asyncio\nawait asyncio.sleep(0, 5)", r"CPU.*\nWall.*\nValue: 5"),
        (
            "k = 2\nr = %timeit -n3 -r 2 -o k + 1\nr.loops",
            r".* of 2 runs, 3 loops each\)\nValue: 3",
        ),
        ("%%timeit -n 1 -r 1 k = []\nk.append(1)", r".* of 1 run, 1 loop each\)"),
        ("v = 'c'\n%env A=b {v}\nimport os; os.environ['A']", "env: A=b c\nValue: 'b c'"),
        ("%cd -q ~\nhome = %pwd\n%cd -\nhome", "/tmp\nValue: '/tmp/.home'"),
        ("%%capture\nprint(1); 2", ""),
        ("def f(a, b=1):\n    'Adds.'\nf?", r"f\(a, b=1\)\nAdds."),
        ("x = (7\n% 4)\ns = '''\n!ls'''\nx, s", r"Value: \(3, '\\n!ls'\)"),
        (
            "import asyncio\nasync def f(n): return n\n"
            "ts = [asyncio.create_task(f(n)) for n in range(3)]\nawait asyncio.gather(*ts)",
            r"Value: \[0, 1, 2\]",
        ),
        (
            "import asyncio\nasync def f(n): return n + 1\n"
            "a = asyncio.run(f(0)); b = [await f(a) for _ in 'x']; asyncio.create_task(f(0)); b",
            r"Value: \[2\]",
        ),
        (
            "import warnings\nfor _ in 'abc':\n with warnings.catch_warnings(): warnings.warn('w')",
            r"stderr:\n<step \d+>:3: UserWarning: w \[3 times\]\n.*",
        ),
    ],
)
def test_what_the_model_reads(box, code, text):
    assert re.fullmatch(text, seen(box, code))


def test_the_results_own_fields_stay_exact(box):
    result = box.run(f"{HTML}print('a\\r\\x1b[1mb'); display(HTML('<i>c')); clear_output(); 42;")
    assert (result.stdout, result.text, result.value) == ("a\r\x1b[1mb\n", "42", 42)
    assert Observer().whole(result) == ""


def test_what_is_captured_can_be_shown_later(box):
    assert seen(box, f"%%capture c\n{HTML}print(1); display(HTML('<i>a'), 2); 3") == ""
    assert seen(box, "c()") == seen(box, "c.show()") == "1\na\n2\n3"
    assert box.run("display(c.outputs[0]); str(c)").artifacts[0].data == b"<i>a"


def test_a_file_is_written_and_run(box):
    assert seen(box, "%%writefile tool.py\nimport sys\nGIVEN = sys.argv[1:]") == "Writing tool.py"
    box.run("%%writefile -a tool.py\nprint('''it's 100% (')''')")
    assert seen(box, "%run tool.py 'a b'\nGIVEN") == "it's 100% (')\nValue: ['a b']"


@pytest.mark.parametrize(
    ("code", "kind", "text"),
    [
        (
            "%matplotlib inline\n\n%time 1/0",
            "ZeroDivisionError",
            "line 3, in <module>\n    %time 1/0\nZ",
        ),
        ("%%time\n\nx = {}[1]", "KeyError", "line 3, in <module>\n    x = {}[1]\n"),
        ("%pwd\nx = = 1", "SyntaxError", "line 2\n    x = = 1\n"),
        ("if 1:\n%pwd", "IndentationError", "line 2\n    %pwd\n"),
        ("%time x = = 1", "SyntaxError", "line 1\n    %time x = = 1\n"),
        ("%store x", "UsageError", "The magic %store is not available"),
        ("%%sql\nselect 1", "UsageError", "The magic %%sql is not available"),
        ("x = 1\n%%bash\nls", "UsageError", "%%bash must be the first line"),
    ],
)
def test_errors_show_the_lines_as_written(box, code, kind, text):
    error = box.run(code).error
    assert error.type == kind and text in error.traceback
    assert not re.search("__notebook__|codeact", error.traceback)


def test_our_paths_are_not_shown(box):
    result = box.run("import traceback; traceback.print_stack()")
    assert "codeact_guest" in result.stderr and "codeact" not in Observer().whole(result)


@pytest.mark.container
@pytest.mark.parametrize(
    ("code", "text"),
    [
        (
            "print(0)\nfor n in 1, 2:\n    !echo {n:02} $n '$n' ${PWD}",
            "0\n01 1 $n /tmp\n02 2 $n /tmp",
        ),
        ("!echo a b | awk '{print $2}'; echo {x,y} >&2", "b\nx y"),
        (
            "x = !printf 'a 1\\nb 2'\nx, x.s, x.grep('B').fields(1)",
            "Value: (['a 1', 'b 2'], 'a 1 b 2', ['2'])",
        ),
        ("!echo '{print}' a{3} '{\"n\":1}'", '{print} a{3} {"n":1}'),
        ("from IPython.display import Pretty as P; display(P('a b')); P('c d')", "a b\nValue: c d"),
        ("who = 'me'\n!echo \"it's $who\" '$who'", "it's me $who"),
        ("!exit 3\n_exit_code", "stderr:\n[exit status 3]\nValue: 3"),
        ('%%bash\nfor n in 1 2; do echo "$n\'s"; done', "1's\n2's"),
        ("!sleep 20 &\n1", "Value: 1"),
        ("%%capture\n!echo a", ""),
        (f"{HTML}!echo a\ndisplay(HTML('<i>b'))\n!echo c", "a\nb\nc"),
        ("import sympy; display(sympy.sqrt(8)); sympy.pi", "2*sqrt(2)\nValue: pi"),
        (f"{WIDE}df.iloc[:, :1].style.format(len)", "| | column_0\n| 0 | 80"),
        (f"{PLOT}plt.plot([1]); plt.show(); print('after')", f"{IMAGE}\nafter"),
        (f"{PLOT}plt.switch_backend('agg'); plt.plot([1]); plt.show(); plt.close()", IMAGE),
        (f"{PLOT}figure, _ = plt.subplots(); figure.show(); plt.close(); plt.figure();", IMAGE),
        ("from PIL import Image; Image.new('RGB', (2, 2)).show()", IMAGE),
    ],
)
def test_shell_lines_and_the_data_stack(box, code, text):
    assert seen(box, code) == text


@pytest.mark.container
def test_a_failing_script_is_an_error(box):
    assert box.run("%%bash\nexit 3").error.type == "CalledProcessError"
    assert box.run("%%bash --no-raise-error\nexit 3").status == "ok"


@pytest.mark.pyodide
def test_pyodide_says_what_cannot_work(box):
    for code in ("!ls", "x = !ls", "%%bash\nls"):
        assert "Pyodide has no shell" in box.run(code).error.message
    assert re.match(
        r"stderr:\nNothing can be installed.*\nValue: 1", seen(box, "%pip install x\n1")
    )


@pytest.mark.installs
@pytest.mark.long
@pytest.mark.container
def test_only_a_step_finds_a_stand_in_for_ipython(sandbox):
    box = sandbox(SLIM)
    box.put("library.py", b"import IPython")
    assert box.run("import library").error.type == "ModuleNotFoundError"
    assert seen(box, f"{HTML}display(HTML('<i>a'))") == "a"


@pytest.mark.container
@pytest.mark.parametrize("how", ["df.head()", "print(df)", "display(df)"])
def test_every_column_is_whole(box, how):
    text = seen(box, WIDE + how)
    assert text.count("w" * 80) == 12 and "column_6" in text and "..." not in text


@pytest.mark.container
def test_a_progress_bar_leaves_its_last_frame(box):
    result = box.run("from tqdm.notebook import trange\nfor _ in trange(200, mininterval=0): pass")
    assert result.stderr.count("\r") > 100
    assert re.fullmatch(r"stderr:\n100%.* 200/200 .*", Observer().whole(result))


@pytest.mark.container
def test_a_plot_is_shown_when_its_step_fails(box):
    assert len(box.run(f"{PLOT}plt.plot([1]); 1/0").artifacts) == 1


@pytest.mark.container
def test_saving_a_plot_in_the_next_step(box):
    colours = "from PIL import Image; len(Image.open('p.png').getcolors(10**6))"
    box.run(f"{PLOT}plt.plot([1, 2])")
    result = box.run(f"plt.tight_layout(); plt.savefig('p.png'); {colours}")
    assert result.value > 100 and "last shown" in result.stderr and not result.artifacts
    assert "empty figure" in box.run("plt.title('late'); plt.savefig('p.png')").stderr
    assert box.run("plt.plot([1]); plt.savefig('p.png')").stderr == ""
    assert "last shown" in box.run("plt.gcf().savefig('p.png')").stderr
    result = box.run(f"plt.figure(); plt.savefig('p.png'); {colours}")
    assert result.value == 1 and "empty figure" in result.stderr


@pytest.mark.container
def test_drawing_goes_on_after_a_figure_is_displayed(box):
    result = box.run(f"{PLOT}plt.plot([1]); display(plt.gcf()); len(plt.plot([2])[0].axes.lines)")
    assert (result.value, len(result.artifacts)) == (2, 2)


@pytest.mark.container
@pytest.mark.parametrize("rc", [{}, {"font.family": "SimHei"}, {"font.sans-serif": ["SimHei"]}])
def test_labels_in_other_scripts(box, rc):
    draw = f"{PLOT}with plt.rc_context(rc): plt.title(text); plt.savefig('p.pdf'); plt.plot([1])"
    result = box.run(draw, {"rc": rc, "text": "销售 ひらがな 한국어 हिन्दी தமிழ் ✓ 😀"})
    assert result.status == "ok" and "Glyph" not in result.stderr and "font" not in result.stderr
    assert "Glyph" in box.run(draw, {"rc": rc, "text": "\U00031350"}).stderr  # which no font has


@pytest.mark.installs
@pytest.mark.long
@pytest.mark.container
@pytest.mark.parametrize(
    "code",
    [
        "import plotly.express as px; px.line(y=[1, 2]).show()",
        "import plotly.io as pio; pio.show({'data': [{'y': [1]}]}, renderer='browser')",
        "import plotly.express as px; px.line(y=[1, 2])",
        "import altair, pandas; altair.Chart(pandas.DataFrame({'a': [1]})).mark_bar().show()",
        "from bokeh.plotting import figure, show; (p := figure()).line([1], [1]); show(p)",
    ],
)
def test_a_librarys_show(more, code):
    result = more.run(code)
    assert [artifact.mime for artifact in result.artifacts] == ["text/html"]
    assert re.fullmatch(r"\[.*which you cannot see\]", Observer().whole(result))


@pytest.mark.installs
@pytest.mark.long
@pytest.mark.container
def test_aiohttp_reaches_an_allowed_host(sandbox, serve):
    site = serve()
    box = sandbox(WITH_MORE, allow_hosts=[site.address])
    get = """import aiohttp
async with aiohttp.ClientSession({}) as session: text = await (await session.get(url)).text()
text"""
    assert box.run(get.format(""), {"url": site.url}).value == "hello"
    assert box.run(get.format("trust_env=False")).error.type == "ClientConnectorError"


@pytest.mark.container
def test_a_server_in_the_guest_is_reached_despite_an_allowlist(sandbox, serve):
    start = """import http.server as h, requests, threading
server = h.HTTPServer(("127.0.0.1", 8000), h.SimpleHTTPRequestHandler)
threading.Thread(target=server.serve_forever, daemon=True).start()
"""
    get = "requests.get('http://localhost:8000'{}).status_code"
    assert sandbox(allow_hosts=["api.test"]).run(start + get.format("")).value == 200
    box = sandbox(allow_hosts=[serve().address])  # now loopback may mean the host's
    result = box.run(start + get.format(""))
    (remedy,) = re.findall(r"proxies=\{.*?\}", result.notes[0])
    assert (result.value, box.run(get.format(f", {remedy}")).value) == (403, 200)


@pytest.mark.container
def test_pip_installs_a_module_and_its_script(sandbox, serve):
    site = serve(index("inhouse"))
    box = sandbox(allow_hosts=[site.address])
    code = f"%pip install -q -i {site.url}/simple inhouse>=0.5\n!inhouse\n"
    assert seen(box, code + "import inhouse; inhouse.VALUE") == "ran\nValue: 7"
