"""Source as people and models paste it, and values whose keys collide."""

import shutil
import subprocess
import textwrap

import pytest
from servers import cannot_run

from toolcell import InvalidArgumentError

PROGRAMS = {
    "python": "x = 6\nprint(x * 7)",
    "javascript": "const x = 6\nconsole.log(x * 7)",
    "typescript": "const x: number = 6\nconsole.log(x * 7)",
    "lua": "local x = 6\nprint(x * 7)",
    "ruby": "x = <<EOT\n6\nEOT\nputs x.to_i * 7",
    "php": "$x = 6;\necho $x * 7, PHP_EOL;",
    "shell": "cat <<END\n42\nEND",
}
FORMS = {
    "indented": lambda source: "\n" + textwrap.indent(source, "    ") + "\n  ",
    "tabs": lambda source: textwrap.indent(source, "\t"),
    "backticks": lambda source: f"`{source}`",
    "indented fence": lambda source: textwrap.indent(f"```\n{source}\n```", "  "),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("language", PROGRAMS)
def test_a_program_in_another_form(client, language, form):
    assert client.run(language, FORMS[form](PROGRAMS[language])).stdout == "42\n"


def test_indented_source_keeps_its_line_numbers_and_strings(client):
    source = "\n    # A comment.\n    text = '''a\nb'''\n    raise ValueError(text)"
    error = client.run("python", source).error
    assert (error.line, error.message) == (5, "a\nb")


def test_backticks_that_are_a_program_stay(client):
    assert client.run("ruby", "`touch made`").files == {"made": b""}


@pytest.mark.parametrize("language", sorted(PROGRAMS.keys() - {"shell"}))
def test_a_scripts_last_value(client, language):
    assert client.run(language, "6 * 7", last_value=True).value == 42
    printing = client.run(language, PROGRAMS[language], last_value=True)
    assert (printing.ok, printing.stdout, printing.value) == (True, "42\n", None)
    assert client.run(language, "\n) (", last_value=True).error.line == 2


@pytest.mark.parametrize(
    ("language", "source"), [("python", "'x' * 10**8"), ("ruby", "'x' * 10**7")]
)
def test_a_large_last_value_fails_no_script(client, language, source):
    assert "too large" in client.run(language, source, last_value=True).value


@pytest.mark.parametrize(
    ("language", "source"),
    [
        ("python", "main = lambda: {7: 'a', '7': 'b'}"),
        ("javascript", "const main = () => new Map([[7, 'a'], ['7', 'b']])"),
        ("ruby", "def main = { 7 => 'a', '7' => 'b' }"),
        ("lua", "function main() return { [7] = 'a', ['7'] = 'b' } end"),
        ("shell", """echo '{"7": "a", "7": "b"}'"""),
    ],
)
def test_keys_that_collide_are_named(client, language, source):
    result = client.execute(language, source)
    assert result.status == "error" and "7" in result.error.message


@pytest.mark.full
@pytest.mark.parametrize(
    "value",
    [
        "pd.Series([11, 22, 33], index=['n', 's', 'n'])",
        "pd.DataFrame([[11, 22, 33]], columns=['n', 's', 'n'])",
        "pd.DataFrame({'n': [22], 's': [33]}, index=pd.Index([11], name='n'))",
    ],
)
def test_labels_that_collide_lose_no_value(client, value):
    source = f"import pandas as pd\nmain = lambda: {value}"
    result = client.execute("python", source, preload=["pandas"])
    if result.ok:
        assert all(number in result.text for number in ("11", "22", "33"))
    else:
        assert "'n'" in result.error.message.replace('"', "'")


def test_php_prints_what_is_before_its_tag_and_has_the_usual_extensions(client):
    source = """\n <?php echo simplexml_load_string('<a>1</a>'),
        (new PDO('sqlite::memory:'))->query('select 2')->fetchColumn();"""
    assert client.run("php", source).stdout == "\n 12"


def test_luas_math_is_debians(client):
    if not shutil.which("lua5.4"):
        cannot_run("Lua is not installed: apt-get install lua5.4")
    source = """
        local names = {}
        for name in pairs(math) do names[#names + 1] = name end
        table.sort(names)
        print(table.concat(names, " "))
        for _, x in ipairs({ 0, 2, -0.3, 1e-9, 1000, -1000, "8" }) do
          print(math.pow(x, 3), math.atan2(x, -1), math.cosh(x), math.sinh(x), math.tanh(x))
          print(math.log10(math.abs(x)), math.ldexp(x, 3), math.ldexp(x, 5000), math.frexp(x))
        end
    """
    real = subprocess.run(["lua5.4", "-"], input=source, capture_output=True, text=True, check=True)
    assert client.run("lua", source).stdout == real.stdout


@pytest.mark.hosts("native", "docker", "confined")
def test_shell_has_the_python_of_python_tools(host):
    program = "import sys, numpy; print(sys.version, numpy.__version__)"
    expected = host.client.run("python", program).raise_for_status().stdout
    script = f"python -c '{program}'; python3 -c '{program}'"
    assert host.client.run("shell", script).stdout == expected * 2


@pytest.mark.full
@pytest.mark.hosts("native", "docker")
@pytest.mark.parametrize(
    "setting", ["", "plt.style.use('classic')", "plt.rcParams['font.sans-serif'] = ['SimHei']"]
)
def test_a_chart_falls_back_to_an_installed_font(host, setting):
    source = f"""
        import warnings, matplotlib.pyplot as plt
        warnings.filterwarnings("error", "Glyph")
        {setting}
        plt.bar(["北京", "上海", "とうきょう"], [1, 2, 3])
        for kind in ("png", "svg", "pdf"):
            plt.savefig("chart." + kind)
    """
    assert len(host.client.run("python", source).raise_for_status().files) == 3


@pytest.mark.parametrize(
    ("name", "kind"), [("a.wav", "audio/wav"), ("a.flac", "audio/flac"), ("a.vcf", "text/vcard")]
)
def test_media_types_are_the_registered_ones(client, name, kind):
    assert client.run("shell", f"echo > {name}").media_types == {name: kind}


def test_multiprocessing_finds_a_sessions_functions(client):
    with client.session("python") as session:
        session.run("import multiprocessing\ndef double(x): return 2 * x")
        assert session.run("multiprocessing.Pool(2).map(double, [1, 2])").value == [2, 4]


def test_an_input_whose_keys_collide_is_refused(client):
    with pytest.raises(InvalidArgumentError, match="both be '7'"):
        client.execute("python", "main = lambda x: x", {7: "a", "7": "b"})
