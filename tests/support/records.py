"""A recorded run in which every text is markup."""

from codeact import CodeAct, Policy, Signature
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
