"""Each format, written by a real library, and saved as people save it."""

import csv
import io
import json
import sys
import zipfile
import zlib
from xml.etree import ElementTree

import docx
import pypdf
import pytest
from PIL import Image
from reportlab.lib.utils import ImageReader
from reportlab.pdfgen.canvas import Canvas

from toolcell import InvalidArgumentError
from toolcell._formats import worker
from toolcell._formats.text import Unreadable
from toolcell._shared.text import decode_text
from toolcell.files import FileReader

ROWS = [["name", "city", "paid"], ["Zoë", "Köln, Süd", "1,50 €"], ['A "B"', "x|y\nz", ""]]
TABLE = (
    "| name | city | paid |\n| --- | --- | --- |\n"
    '| Zoë | Köln, Süd | 1,50 € |\n| A "B" | x\\|y<br>z |  |'
)
WORD = 'xmlns:w="http://schemas.openxmlformats.org/wordprocessingml/2006/main"'


@pytest.fixture
def read(read_in_worker, monkeypatch):
    """Parses in this process, since a worker takes up to a second to start."""

    async def parse(kind, data, wanted, *_):
        reply = worker.parse(kind, data, wanted)
        if "error" in reply:
            raise Unreadable(reply["error"])
        return reply["text"], reply["notes"]

    monkeypatch.setattr("toolcell.files._reader.parse", parse)
    recursion, field_size = sys.getrecursionlimit(), csv.field_size_limit()
    yield read_in_worker
    sys.setrecursionlimit(recursion)
    csv.field_size_limit(field_size)


@pytest.fixture
def read_in_worker(tmp_path):
    def read(name, data, **options):
        (tmp_path / name).write_bytes(data.encode() if isinstance(data, str) else data)
        return FileReader(tmp_path, **options).read_sync(name)

    return read


def written(save):
    buffer = io.BytesIO()
    save(buffer)
    return buffer.getvalue()


def delimited(delimiter=","):
    buffer = io.StringIO()
    csv.writer(buffer, delimiter=delimiter, lineterminator="\n").writerows(ROWS)
    return buffer.getvalue()


def pdf(*pages):
    """A page that is None is a scan."""
    canvas = Canvas(None)
    for text in pages:
        if text is None:
            canvas.drawImage(ImageReader(Image.new("L", (50, 50))), 0, 0)
        else:
            canvas.drawString(72, 720, text)
        canvas.showPage()
    return canvas.getpdfdata()


def with_stream(compressed):
    writer = pypdf.PdfWriter(clone_from=io.BytesIO(pdf("text")))
    stream = writer.pages[0]["/Contents"].get_object()
    stream[pypdf.generic.NameObject("/Filter")] = pypdf.generic.NameObject("/FlateDecode")
    stream._data = compressed
    return written(writer.write)


def encrypted(password):
    writer = pypdf.PdfWriter(clone_from=io.BytesIO(pdf("Secret plan")))
    writer.encrypt(password, "owner", algorithm="AES-256")
    return written(writer.write)


def archive(name, megabytes):
    def save(buffer):
        with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as made:
            with made.open(name, "w") as member:
                for _ in range(megabytes):
                    member.write(bytes(2**20))

    return written(save)


def entities():
    levels = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(12))
    return f'<!DOCTYPE a [<!ENTITY e0 "ha">{levels}]><a>&e12;</a>'


def test_a_pdf(read):
    found = read("REPORT.PDF", data := pdf("Café for 5 €", None, "The end"))
    assert (found.success, found.file, found.type) == (True, "REPORT.PDF", "pdf")
    assert (found.content, found.size) == ("Café for 5 €\n\nThe end", len(data))
    assert found.notes == ("Page 2 is an image with no text.",)


def test_a_pdf_that_only_restricts_copying_opens(read):
    assert read("a.pdf", encrypted("")).content == "Secret plan"


def test_a_word_document_keeps_its_order_and_all_its_text(read):
    document = docx.Document()
    document.sections[0].header.paragraphs[0].text = "Confidential"
    document.add_heading("Plan", 2)
    grid = document.add_table(3, 3)
    for row, values in zip(grid.rows, ROWS, strict=True):
        for cell, value in zip(row.cells, values, strict=True):
            cell.text = value
    document.add_paragraph("日本語", style="List Bullet")
    paragraph = document.add_paragraph("Pay ")._p
    for change in (
        f"<w:del {WORD}><w:r><w:delText>10</w:delText></w:r></w:del>",
        f"<w:ins {WORD}><w:r><w:t>20</w:t></w:r></w:ins>",
        f"<w:sdt {WORD}><w:sdtContent><w:r><w:tab/><w:t>now</w:t></w:r></w:sdtContent></w:sdt>",
    ):
        paragraph.append(docx.oxml.parse_xml(change))
    assert read("a.docx", written(document.save)).content == (
        f"## Plan\n\n{TABLE}\n\n- 日本語\n\nPay 20\tnow\n\n[header] Confidential"
    )


def test_html(read_in_worker):
    found = read_in_worker(
        "a.htm",
        "<title>Menu</title><style>p{}</style><h1>Caf&eacute;</h1><script>no()</script><!-- no -->"
        "<p>A <b>bold</b>\n <a href='https://example.com'>link</a><ul><li>one<li>two</ul>"
        "<table><tr><th>a<th>b<tr><td>1<td>2</table><pre>if x:\n  y</pre>",
    )
    assert found.notes == ("Title: Menu",)
    assert found.content == (
        "# Café\n\nA bold [link](https://example.com)\n\n- one\n- two\n\n"
        "| a | b |\n| --- | --- |\n| 1 | 2 |\n\n```\nif x:\n  y\n```"
    )


def test_html_whose_tags_are_never_closed(read):
    assert read("a.html", "<font>a<br>" * 2000).content == "  \n".join("a" * 2000)
    assert read("a.html", "<div>a" * 500).content == "\n\n".join("a" * 500)


def test_html_that_is_laid_out_with_a_table(read):
    found = read(
        "a.html",
        "<table><tr><td><nav>Home</nav><nav><a href='#top'>a_b</a></nav><template>no</template>"
        "<td><img src='data:image/png;base64,AAAA' alt='Logo'><!-- no | no -->"
        "<table><tr><td>x|y<td>m<sup>2</sup><tr><td>1<td>2</table></table>",
    )
    assert found.content == (
        "Home\n\na_b\n\n[image: Logo]\n\n| x\\|y | m<sup>2</sup> |\n| --- | --- |\n| 1 | 2 |"
    )


@pytest.mark.parametrize(
    ("text", "label", "encoding"),
    [("Łódź", "iso-8859-2", "iso-8859-2"), ("5 €", "ISO-8859-1", "cp1252")],
)
def test_html_in_the_encoding_that_it_declares(read, text, label, encoding):
    found = read("a.html", f"<meta charset={label}><p>{text}".encode(encoding))
    assert (found.content, found.notes) == (text, ())


def test_lines_in_two_encodings_are_read_in_one_that_is_named(read):
    found = read("a.log", "Café\n".encode() + "Größe".encode("cp1252"))
    assert found.content.endswith("\nGröße") and "guessed to be cp1252" in found.notes[0]


def test_rtf(read):
    source = r"{\rtf1\ansi\ansicpg1252{\fonttbl{\f0 Arial;}}\f0 Caf\'e9\par \u-10179?\u-8704?}"
    assert read("a.rtf", source).content == "Café\n😀"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "iso-8859-15", "windows-1251"])
def test_xml_in_the_encoding_that_it_declares(read, encoding):
    root = ElementTree.Element("a")
    root.text = "Привет €" if encoding != "iso-8859-15" else "Café €"
    data = ElementTree.tostring(root, encoding, xml_declaration=True)
    assert read("a.xml", data).content == f"<a>{root.text}</a>"


def test_xml_fetches_no_entity(read, tmp_path):
    (tmp_path / "other.txt").write_text("hidden")
    source = f'<!DOCTYPE a [<!ENTITY x SYSTEM "file://{tmp_path}/other.txt">]><a>&x;</a>'
    assert read("a.xml", source).content == source


def test_json_loses_no_digit_and_says_if_it_is_invalid(read):
    source = json.dumps({"id": 2**70})[:-1] + ', "price": 1.10}'
    assert (read("a.json", source).content, read("a.json", source).notes) == (source, ())
    assert "not valid JSON" in read("a.json", source[:-1]).notes[0]


@pytest.mark.parametrize(
    "text",
    [
        *("äöüß", "café,3 €", "é", "naïve", "½ cup", "§ 3", "3 × 4", "¿Qué tal?", "Þórður"),
        *("perché è così", "name,price\ntea,£3\ncake,£4", "BMW Coupé"),
        *("è", "# Größe\n\n- one “two”\n- três", "Inês Peña,£1\nSøren Weiß,£2\nNiccolò Noël,£3"),
    ],
)
def test_a_tiny_windows_1252_file(read, text):
    assert read("a.txt", text.encode("cp1252")).content == text


@pytest.mark.parametrize("text", ["é", "Ã©", "+AGE-", "~{ab~}", "\x1b$B", "\1\2", "GIF89a 😀"])
def test_utf_8_is_never_guessed_at(read, text):
    assert read("a.txt", text).content == text


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("Привет, как дела", "cp1251"),
        ("こんにちは世界", "shift-jis"),
        ("姓名,城市\n张三,北京", "gbk"),
        ("이름,도시\n김철수,서울", "cp949"),
        ("Işık", "cp1254"),
        ("Größe 😀", "utf-32"),
    ],
)
def test_other_encodings(read, text, encoding):
    assert read("a.txt", text.encode(encoding)).content == text


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_an_accent_far_into_a_file(read, encoding):
    text = "1,2,3\n" * 50_000 + "Größe"
    assert read("a.txt", text.encode(encoding), max_characters=len(text)).content == text


def test_a_guessed_encoding_is_named(read):
    found = read("a.csv", "ad;şehir\nIşık;İzmir\n".encode("cp1254"))
    assert found.content.endswith("| Işık | İzmir |")
    assert found.notes == ("It is not UTF-8. Its encoding was guessed to be cp1254.",)


def test_source_code_is_never_guessed_at():
    with pytest.raises(InvalidArgumentError, match=r"a\.py is not UTF-8 \(line 2\)"):
        decode_text("a = 1\nb = 'é'".encode("cp1252"), "a.py")


def test_however_it_is_saved(read, saved):
    assert read("A.CSV", saved(delimited())).content == TABLE
    assert read("a.md", saved("# Café\n\n“5 €” – Größe\n")).content == "# Café\n\n“5 €” – Größe"


@pytest.mark.parametrize(
    ("text", "notes"),
    [
        (delimited(";"), ()),
        (f"```csv\n{delimited()}```\n", ()),
        (delimited("\t"), ()),
        (delimited("|"), ()),
        (f"sep=;\n{delimited(';')}", ()),
        (f"\n,,\n{delimited()}\n,,\n", ()),
        (f"Payments;;\n;;\n{delimited(';')}", ("Above the table: Payments",)),
        (f"Payments, 2024\nDraft\n\n{delimited()}", ("Above the table: Payments, 2024 / Draft",)),
    ],
)
def test_a_table_however_it_is_laid_out(read, text, notes):
    found = read("a.csv", text)
    assert (found.content, found.notes) == (TABLE, notes)


@pytest.mark.parametrize(
    ("text", "header"),
    [("a;b\n1,5;2,5\n", "| a | b |"), ("note\nx\ny\nz;w\n", "| note |"), (",a\n0,1\n", "|  | a |")],
)
def test_the_header_of_a_small_table(read, text, header):
    assert read("a.csv", text).content.splitlines()[0] == header


def test_a_title_with_a_comma_above_decimal_commas(read):
    found = read("a.csv", "Sales, May\nname|qty\n114|70,18\n782|49,5\n")
    assert found.content.endswith("| 114 | 70,18 |\n| 782 | 49,5 |")


def test_a_very_long_value_does_not_stall_the_sniffer(read_in_worker):
    found = read_in_worker("a.csv", f"Title\na;b\n{'x' * 60_000};1,5\n", timeout=10)
    assert found.content.endswith("x | 1,5 |")


BAD = {
    "locked.pdf": (lambda: encrypted("password"), "it is encrypted"),
    "scan.pdf": (lambda: pdf(None, None), "it is scanned.*OCR"),
    "half.pdf": (lambda: pdf("text")[:700], "it is damaged"),
    "garbled.pdf": (lambda: with_stream(b"not deflate"), "it is damaged"),
    "bomb.pdf": (lambda: with_stream(zlib.compress(bytes(200 * 2**20), 1)), "without bound"),
    "page.pdf": (lambda: "<html>Sign in</html>", "it is not a PDF"),
    "empty.pdf": (lambda: b"", "it is empty"),
    "bomb.docx": (lambda: archive("word/document.xml", 300), "it expands to 300 MiB"),
    "sheet.docx": (lambda: archive("xl/workbook.xml", 1), "not a Word document"),
    "half.docx": (lambda: written(docx.Document().save)[:9000], "it is damaged"),
    "locked.docx": (lambda: b"\xd0\xcf\x11\xe0" + bytes(99), "password-protected"),
    "bomb.xml": (entities, "entities expand without bound"),
    "open.xml": (lambda: "<a>\n<b></a>", "mismatched tag at line 2"),
    "deep.json": (lambda: "[" * 200_000, "nested too deeply"),
    "half.rtf": (lambda: r"{\rtf1 cut", "its end is missing"),
    "quote.csv": (lambda: 'a,b\n1,"2\n3,4\n', "line 2 has a quote that is not closed"),
    "sheet.csv": (lambda: archive("xl/workbook.xml", 1), "it is a ZIP archive"),
    "cut.txt": (lambda: "Привет\nкак дела".encode()[:-1], r"not UTF-8 \(line 2\)"),
    "cut.md": (lambda: "Café".encode("utf-16")[:-1], "damaged UTF-16"),
    "controls.txt": (lambda: bytes(range(1, 256)), "not UTF-8"),
    "binary.txt": (lambda: b"\x7fELF\2\1\1\0\0\0\0a", "NUL bytes"),
    "a.exe": (lambda: "text", "no reader for its extension"),
}


@pytest.mark.parametrize("name", BAD)
def test_a_bad_file_is_refused_with_its_cause(request, name):
    make, cause = BAD[name]
    read = request.getfixturevalue("read_in_worker" if name[:4] in ("bomb", "deep") else "read")
    with pytest.raises(InvalidArgumentError, match=f'cannot read "{name}": .*{cause}'):
        read(name, make())


def test_a_parser_that_takes_too_long_is_stopped(read_in_worker):
    endless = with_stream(zlib.compress(b"q Q " * 15_000_000, 1))
    with pytest.raises(InvalidArgumentError, match="takes more than 1 s"):
        read_in_worker("slow.pdf", endless, timeout=1)


@pytest.mark.full
def test_a_parser_that_takes_too_much_memory_is_stopped(read_in_worker):
    with pytest.raises(InvalidArgumentError, match="more than 150 MiB"):
        read_in_worker("wide.json", "[" + "[]," * 5_000_000 + "[]]", memory="150MiB")


@pytest.mark.parametrize("name", ["a.yaml", "a.toml", "a.jsonl", "a.py", "a.SQL", "Makefile"])
def test_source_and_configuration_are_text(read, name):
    assert read(name, "# é\nkey: 1").content == "# é\nkey: 1"


@pytest.mark.parametrize("name", [".env", "key.pem", "id_rsa"])
def test_files_that_hold_secrets_stay_unread(read, name):
    with pytest.raises(InvalidArgumentError, match="no reader"):
        read(name, "secret")


@pytest.mark.parametrize("name", ["a.txt", "a.csv", "a.html"])
def test_an_encoding_that_is_given(read, name):
    found = read(name, "Łódź,Gdańsk".encode("cp1250"), encoding="cp1250")
    assert "Łódź" in found.content and not found.notes
    with pytest.raises(InvalidArgumentError, match="it is not utf-8"):
        read(name, "Łódź".encode("cp1250"), encoding="utf-8")
    with pytest.raises(InvalidArgumentError, match="not an encoding"):
        read(name, "a", encoding="base64")
