"""Recorded runs that are hard to show."""

import pytest

from codeact import CodeAct, ModelError, Policy, Signature
from codeact.testing import ScriptedLM
from tests.support.model_server import python


def markup(url):
    return (
        f"</pre></td></title>\"'><script>fetch('{url}/script')</script><img src='{url}/img'>"
        f"<link rel=stylesheet href='{url}/link'><iframe src='{url}/frame'></iframe>"
        f"<meta http-equiv=refresh content='0;{url}/refresh'>\x1b[2J"
    )


def record_markup(path, executor, text):
    def echo(value):
        return value

    def fail(value):
        raise KeyError(value)

    code = f"""
class Page:
    def _repr_html_(self): return text
class Drawing:
    def _repr_svg_(self): return '<svg xmlns="http://www.w3.org/2000/svg">' + text + '</svg>'
print(echo(text), {text!r}); display(Page()); display(Drawing()); fail(text)
"""
    lm = ScriptedLM([text + "\n" + python(code), python("final_answer(text)")])
    signature = Signature(f"text -> answer: Literal[{text!r}]")
    CodeAct(signature, [echo, fail], lm=lm, executor=executor, policy=Policy(), record=path)(
        text=text
    )


LONG_NAME = "the_quarterly_figures_of_all_subsidiaries_before_tax"


def record_awkward(path, executor):
    """A run with all that is hard to show on a narrow page. Its last model call fails."""

    def search_customers(region):
        return [{"customer": f"Customer {n}", "revenue": 1234567 + n} for n in range(50)]

    def broken_lookup(key):
        return {}[key]

    table = "for n in range(3): print(*(f'{n * 1000003 + c:>12}' for c in range(8)))"
    failure = "for n in range(60): print('line', n)\nbroken_lookup('missing')"
    lm = ScriptedLM([python(f"rows = search_customers('north')\n{table}"), python(failure)])
    tools = [search_customers, broken_lookup]
    agent = CodeAct(f"{LONG_NAME}, text -> answer", tools, lm=lm, executor=executor, record=path)
    with pytest.raises(ModelError):
        agent(**{LONG_NAME: 4711}, text="word " * 6000)
    return lm
