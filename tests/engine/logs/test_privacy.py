"""A model file holds no credential, no address, and no text that only one or two sessions had."""

import zipfile

import pytest

import markov_engine as me

SECRET_MESSAGES = [
    "login with password=CorrectHorse!Battery done",
    "login with db_password: 'CorrectHorse battery' done",
    'body {"apiKey":"CorrectHorse","user":"x"}',
    'body "{\\"secret\\": \\"CorrectHorse\\"}"',
    "header Authorization: Basic CorrectHorse==",
    "header Cookie: theme=dark; sid=CorrectHorse",
    "sent Bearer CorrectHorse upstream",
    "ran tool --client-secret CorrectHorse now",
    "connected to Postgres://admin:CorrectHorse@db/app",
    "fetched ?access_token=CorrectHorse&page=two",
    "mail sent to Correct.Horse@Example.COM today",
    "mail sent to corrécthorse@example.de today",
    "password: CorrectHorse",
]
FITS = {
    "chain": me.fit_chain,
    "hmm": lambda data: me.fit_hmm(data, states=2, restarts=1, max_iterations=3),
    "detector": me.fit_detector,
}


def read_sessions(path, sessions, **options):
    lines = (
        f"2025-03-03 09:00:{index:02d} INFO app.Main: {message} job-{key}\n"
        for key, messages in enumerate(sessions)
        for index, message in enumerate(messages)
    )
    path.write_text("".join(lines))
    return me.read(path, **(options or {"key_pattern": r"job-\d+"}))


def read_stored_text(model, path):
    model.save(path)
    with zipfile.ZipFile(path) as archive:
        return archive.read("model.json").decode().lower()


@pytest.mark.parametrize("message", SECRET_MESSAGES)
def test_credential_that_every_session_has_is_masked(tmp_path, message):
    data = read_sessions(tmp_path / "a.log", [["opened", message]] * 5)

    assert "horse" not in read_stored_text(me.fit_chain(data), tmp_path / "m")


def test_ordinary_words_after_a_credentials_name_are_kept(tmp_path):
    messages = ["token expired", "token refreshed", "Failed password for root"]

    (session, *_) = read_sessions(tmp_path / "a.log", [messages] * 5).to_lists()

    assert session == [f"{message} <*>" for message in messages]


@pytest.mark.parametrize("kind", FITS)
def test_rare_messages_are_stored_as_digests_and_still_match(tmp_path, kind):
    sessions = [["opened", "closed"]] * 20 + [["opened", "thrice seen", "closed"]] * 3
    sessions += [["opened", *["holder Margarethe Oberhuber"] * 9, "closed"]] * 2
    sessions += [["opened", f"Oberhuber called user {name} back"] for name in ("ann", "bob")]
    model = FITS[kind](read_sessions(tmp_path / "a.log", sessions))

    stored_text = read_stored_text(model, tmp_path / "m")

    assert "oberhuber" not in stored_text
    assert "thrice seen" in stored_text
    loaded = me.load(tmp_path / "m")
    assert loaded.fingerprint == model.fingerprint
    data = read_sessions(tmp_path / "b.log", [*sessions, ["Oberhuber called user eve back"]])
    assert loaded.score_table(data) == model.score_table(data)
    assert not any(loaded.score_table(data)["novel_events"].to_pylist())
    readable_lists = [["opened <*>", "holder Margarethe Oberhuber <*>"]]
    assert loaded.score(readable_lists) == model.score(readable_lists)


def test_chains_merge_when_a_template_is_rare_in_only_one(tmp_path):
    logs = [[["opened", "closed"]] * 5 + [["opened", "retried"]] * count for count in (1, 4)]
    for index, sessions in enumerate(logs):
        me.fit_chain(read_sessions(tmp_path / "a.log", sessions)).save(tmp_path / str(index))

    merged = me.merge(me.load(tmp_path / "0"), me.load(tmp_path / "1"))

    expected = me.fit_chain(read_sessions(tmp_path / "a.log", logs[0] + logs[1]))
    assert merged.fingerprint == expected.fingerprint


def test_log_of_one_sequence_keeps_the_text_of_repeated_lines(tmp_path):
    data = read_sessions(tmp_path / "a.log", [["tick"] * 3 + ["Oberhuber"] * 2], one_sequence=True)

    stored_text = read_stored_text(me.fit_chain(data), tmp_path / "m")

    assert "tick" in stored_text
    assert "oberhuber" not in stored_text


def test_addresses_in_the_keys_of_excluded_sessions_are_masked(tmp_path):
    keys = [f"user-{index}" for index in range(600)] + ["ann@example.com", "10.1.2.3"]
    sessions = [["open", "pay", "close"]] * 600 + [["crash", "dump"]] * 2

    detector = me.fit_detector(me.Sequences.from_lists(sessions, keys=keys))

    assert [key for key, _ in detector.fitting.listed] == ["<*>", "<*>"]
