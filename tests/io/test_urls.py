"""URLs keep their form, and their credentials reach no output."""

import gzip
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import fsspec
import pytest

import balancing as bl
from balancing.errors import redact_urls

SECRET = "s3cr3t"
CONTENT = b"x,action,reward\n" + b"1,a,0\n2,b,1\n3,b,0\n2,a,1\n" * 20
OPTIONS = "--contexts", "x", "--policy", "uniform", "--estimator", "fcb-blind"
FILES = {"/log.csv.gz": gzip.compress(CONTENT), "/bad.csv": CONTENT + b"1,a,?!\n", "/bad.pq": b"-"}


class SignedFileHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        path, _, query = self.path.partition("?")
        content = FILES.get(path) if query == f"sig={SECRET}" else None
        self.send_response(403 if content is None else 200)
        self.send_header("Content-Length", str(len(content or b"")))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(content or b"")

    do_HEAD = do_GET

    def log_message(self, *arguments):
        pass


@pytest.fixture(scope="module")
def host():
    with ThreadingHTTPServer(("127.0.0.1", 0), SignedFileHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


def format_chain(error):
    if error is None:
        return ""
    return f"{error!r} {error} {format_chain(error.__cause__)} {format_chain(error.__context__)}"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("https://u:p@h/a.csv?sig=1&b=2", "https://h/a.csv"),
        ("s3://key:a/b?c=@bucket/a", "s3://bucket/a"),
        ("https://u:p@ss@h/a#token", "https://h/a"),
        ("https://token@h:80/a@b?x=a@b&sig=1", "https://h:80/a@b"),
        ("http://h:80/a?x=a@b&sig=1", "http://h:80/a"),
        ("Not 'https:/u:p@h/a?s=1'. Why?", "Not 'https:/h/a'. Why?"),
        ("zip://a.csv::https://u:p@h/a.zip?s=1", "zip://a.csv::https://h/a.zip"),
        ("http://[::1]:80/a?x=a@b&sig=1", "http://[::1]:80/a"),
        ("https://h/at/12:/a?sig=1", "https://h/at/12:/a"),
        ("C:/Users/a@b/log?.csv", "C:/Users/a@b/log?.csv"),
    ],
)
def test_redaction(text, expected):
    assert redact_urls(text) == expected


@pytest.mark.parametrize("lazy", [False, True])
def test_signed_url_is_read(host, lazy):
    log = bl.read_log(f"http://user:{SECRET}@{host}/log.csv.gz?sig={SECRET}", "x", lazy=lazy)
    assert (len(log), log.paths) == (80, [f"http://{host}/log.csv.gz"])
    assert SECRET not in repr((log, log.table))


def test_outputs_have_no_credentials(host, tmp_path, command):
    url, report = f"http://user:{SECRET}@{host}/log.csv.gz?sig={SECRET}", tmp_path / "report.html"
    status, *outputs = command("evaluate", url, *OPTIONS, "--json", "--report", report)
    assert status == 0
    assert "log.csv.gz" in report.read_text()
    assert SECRET not in "".join([*outputs, report.read_text()])


@pytest.mark.parametrize("name", ["absent.csv", "bad.csv", "bad.pq", "*.csv"])
def test_errors_have_no_credentials(host, name):
    with pytest.raises(bl.InputError, match=f"http://{host}/") as error:
        bl.read_log(f"http://user:{SECRET}@{host}/{name}?sig={SECRET}", "x")
    assert SECRET not in format_chain(error.value)


@pytest.mark.parametrize("method", ["info", "_open"])
def test_library_error_is_not_quoted_or_chained(monkeypatch, method):
    def raise_client_error(self, path, **options):
        raise LookupError(f"denied: {path}")

    url, filesystem = f"memory://user:{SECRET}@bucket/log.csv", fsspec.filesystem("memory")
    monkeypatch.setattr(type(filesystem), "store", {})
    filesystem.pipe_file(url, CONTENT)
    monkeypatch.setattr(type(filesystem), method, raise_client_error)
    with pytest.raises(bl.InputError, match=r"memory://bucket/log\.csv .*LookupError") as error:
        bl.read_log(url, "x")
    assert SECRET not in format_chain(error.value)


def test_files_that_differ_only_in_credentials_are_all_read(monkeypatch):
    filesystem = fsspec.filesystem("memory")
    monkeypatch.setattr(type(filesystem), "store", {})
    urls = [f"memory://user:* {SECRET}=@bucket/export?page={page}" for page in (1, 2)]
    filesystem.pipe(dict.fromkeys(urls, CONTENT))
    log = bl.read_log(urls, "*")
    assert (len(log), log.context_names) == (160, ["x"])
    assert log.paths == ["memory://bucket/export"] * 2


@pytest.mark.parametrize("option", ["--policy", "--report", "--action-features", "--seed", "--no"])
def test_url_in_another_option_has_no_credentials(tmp_path, command, option):
    (path := tmp_path / "log.csv").write_bytes(CONTENT)
    url = f"memory://user:{SECRET}@bucket/a.json?sig={SECRET}"
    status, _, stderr = command("evaluate", path, *OPTIONS, option, url)
    assert (status, "bucket" in stderr, SECRET in stderr) == (2, True, False)


@pytest.mark.parametrize("address", [f"u:{SECRET}@127.0.0.1:1", f"wss://127.0.0.1:1?t={SECRET}"])
def test_scheduler_address_has_no_credentials(tmp_path, monkeypatch, command, address):
    def raise_timeout(address, **options):
        raise OSError(f"Timed out trying to connect to {address}")

    monkeypatch.setattr("distributed.Client", raise_timeout)
    (path := tmp_path / "log.csv").write_bytes(CONTENT)
    status, _, stderr = command("evaluate", path, *OPTIONS, "--scheduler", address)
    assert (status, "127.0.0.1:1" in stderr, SECRET in stderr) == (2, True, False)


@pytest.mark.parametrize("name", ["policy.json", "problem.npz"])
def test_load_hides_credentials(host, name):
    with pytest.raises(bl.InputError) as caught:
        bl.load(f"http://user:{SECRET}@{host}/{name}?sig={SECRET}")
    assert SECRET not in format_chain(caught.value)
