"""`plimsoll chat`, with piped input and on a terminal."""

import fcntl
import os
import pty
import re
import select
import shlex
import subprocess
import termios
import textwrap

import pytest
from support.clients import await_idle
from support.cluster import API_KEY, environment, split_flags, wait_for

pytest_plugins = ["support.api_fixtures"]

UP, CTRL_C, CTRL_D, CTRL_Z = "\x1b[A", "\x03", "\x04", "\x1a"
SPEED = r"\[(\d+) tokens, [\d.]+ tokens/s"


@pytest.fixture
def chat(plimsoll):
    def command(server, *flags):
        return [plimsoll, "chat", "--coordinator", server.grpc, *flags]

    return command


class Terminal:
    """A program on a pseudo-terminal that it controls, so that Ctrl-C is a signal."""

    def __init__(self, command, columns=200):
        self.fd, theirs = pty.openpty()
        termios.tcsetwinsize(theirs, (24, columns))
        self.process = subprocess.Popen(
            command,
            stdin=theirs,
            stdout=theirs,
            stderr=theirs,
            env=environment({"TERM": "xterm"}),
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )
        os.close(theirs)
        self.unseen = b""

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self.fd)

    def type(self, keys):
        os.write(self.fd, keys.encode())

    def expect(self, pattern):
        """Waits for the pattern, and returns what was shown up to its end."""
        while not (match := re.search(pattern.encode(), self.unseen)):
            assert select.select([self.fd], [], [], 120)[0], f"no {pattern} in {self.unseen}"
            self.unseen += os.read(self.fd, 4096)
        seen, self.unseen = self.unseen[: match.end()], self.unseen[match.end() :]
        return seen.decode(errors="replace").replace("\r", "")

    def prompt(self):
        seen = self.expect(r"\x1b\[\?2004h[^>]*> ")
        # For a moment the terminal still echoes keys itself, and Ctrl-C or Ctrl-Z discards them.
        wait_for(lambda: not termios.tcgetattr(self.fd)[3] & termios.ECHO)
        return seen


def piped(command, lines, key=API_KEY):
    variables = environment({"PLIMSOLL_API_KEY": key})
    return subprocess.run(command, input=lines, capture_output=True, env=variables, timeout=300)


def printable(text):
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "", text)


def answer_to(reference, *turns):
    """What the chat should print after turns that alternate between user and assistant."""
    messages = [{"role": ["user", "assistant"][i % 2], "content": t} for i, t in enumerate(turns)]
    return printable(reference.greedy_text(reference.chat_ids(messages), 8))


def test_piped_lines_are_turns_of_one_conversation(chat, api_server, api_reference):
    lines = "\ufeffHello\r\n\r\nMore\r\n/CLEAR\r\n/oops\r\nHello"
    command = chat(api_server, "--temperature", "0", "--max-tokens", "8")
    done = piped(command, lines.encode())
    assert done.returncode == 0
    first = api_reference.greedy_text(
        api_reference.chat_ids([{"role": "user", "content": "Hello"}]), 8
    )
    second = answer_to(api_reference, "Hello", first, "More")
    assert done.stdout.decode() == f"{printable(first)}\n{second}\n{printable(first)}\n"
    assert re.findall(SPEED, done.stderr.decode()) == ["8"] * 3
    assert b"no command /oops" in done.stderr


def test_reasoning_is_set_aside_and_an_answer_cannot_drive_the_terminal(chat, reciter_server):
    done = piped(chat(reciter_server), b"Hello\n")
    assert done.stdout == b"Plain]0;title2J text\n"
    assert done.stderr.startswith(b"Hmm.\n[")


def test_commands_change_the_settings_of_later_turns(chat, api_server, api_reference):
    lines = "/temperature 0\n/system Be brief\n/clear\n/set x 1\n//set x\n/system\n/temperature hot"
    done = piped(chat(api_server, "--max-tokens", "8", "--system", "Old"), lines.encode())
    messages = [{"role": "system", "content": "Be brief"}, {"role": "user", "content": "/set x"}]
    expected = api_reference.greedy_text(api_reference.chat_ids(messages), 8)
    assert (done.returncode, done.stdout.decode()) == (2, printable(expected) + "\n")
    for note in [b"no command /set;", b"is: Be brief", b"a number from 0 to 100"]:
        assert note in done.stderr


def test_think_wins_over_the_flag_and_reaches_the_template(
    chat, api_server, api_reference, plimsoll, tmp_path
):
    template = tmp_path / "t.jinja"
    template.write_text("{{ 'yes' if enable_thinking else 'no' }}")
    command = [
        plimsoll,
        "run",
        api_reference.folder,
        *split_flags("1"),
        "--chat-template",
        template,
    ]
    command += ["--chat-template-kwargs", '{"enable_thinking": true}', "--temperature", "0"]
    done = piped([*command, "--max-tokens", "8"], b"a\n/think off\na\n/think high\na\n")
    answers = [
        api_reference.greedy_text(api_reference.tokenizer.encode(p), 8)
        for p in ["yes", "no", "yes"]
    ]
    assert done.stdout.decode() == "".join(printable(answer) + "\n" for answer in answers)
    assert b"no switch" in piped(chat(api_server), b"/think on\nHello\n").stderr


def test_a_terminal_gets_lines_that_break_between_words(chat, reciter_server):
    command = chat(reciter_server, "--system", "Go", "--max-tokens", "12")
    with Terminal(command, columns=22) as terminal:
        terminal.prompt()
        terminal.type("Hello\r")
        shown = terminal.expect(r"\[12 tokens")
    lines = textwrap.wrap(" and on" * 12, 22)
    assert "\n".join(lines) + "\n" in shown and len(lines) > 2


@pytest.mark.parametrize(
    ("key", "line", "message"),
    [
        ("wrong", b"Hello", b"API key is wrong"),
        (API_KEY, b"caf\xe9", b"UTF-8"),
        (API_KEY, b"? " * 600, b"context of 512"),
    ],
)
def test_with_piped_input_an_error_ends_the_chat(chat, api_server, key, line, message):
    done = piped(chat(api_server), line + b"\nHello\n", key)
    assert (done.returncode != 0, done.stdout) == (True, b"")
    assert message in done.stderr


def test_editing_recall_pasting_and_errors_on_a_terminal(chat, api_server, api_reference):
    with Terminal(chat(api_server, "--temperature", "0", "--max-tokens", "8")) as terminal:
        terminal.prompt()
        for keys, turn in [
            ("llo\x01Hé\r", "Héllo"),
            (UP + UP + "!\r", "Héllo!"),
            ("\x1b[200~one\r\ttwo\x1b[201~\r", "one\n\ttwo"),
            ("one\\\rmore\r", "one\nmore"),
        ]:
            terminal.type(keys)
            assert answer_to(api_reference, turn) in terminal.expect(SPEED)
            terminal.prompt()
            terminal.type("/clear\r")
            terminal.prompt()
        terminal.type("? " * 600 + "\r")
        assert "context of 512" in terminal.prompt()
        terminal.type("Hello\r")
        assert answer_to(api_reference, "Hello") in terminal.prompt()
        terminal.type(CTRL_D)
        assert terminal.process.wait(60) == 0
        assert termios.tcgetattr(terminal.fd)[3] & termios.ECHO


def test_editing_carries_on_after_ctrl_z_and_fg(chat, api_server, api_reference):
    command = chat(api_server, "--temperature", "0", "--max-tokens", "8")
    with Terminal(["bash", "--norc", "--noediting", "+o", "history", "-i"]) as terminal:
        terminal.type(shlex.join(map(str, command)) + "\r")
        terminal.prompt()
        terminal.type("llo")
        terminal.expect("llo")
        terminal.type(CTRL_Z)
        terminal.expect(r"Stopped[^$#]*[$#] ")
        terminal.type("fg\r")
        terminal.expect("> llo")
        assert not termios.tcgetattr(terminal.fd)[3] & termios.ICANON
        terminal.type("\x01He\r")
        assert answer_to(api_reference, "Hello") in terminal.expect(SPEED)


@pytest.mark.parametrize("own_workers", [False, True])
def test_ctrl_c_stops_the_answer_then_clears_the_line_then_leaves(
    chat, plimsoll, reciter, reciter_server, own_workers
):
    run = [
        plimsoll,
        "run",
        reciter,
        "--chat-template",
        reciter / "tools.jinja",
        *split_flags("1,1"),
    ]
    with Terminal([*(run if own_workers else chat(reciter_server)), "--system", "Go"]) as terminal:
        terminal.prompt()
        for _ in range(2):  # The workers must outlive the first.
            terminal.type("Hello\r")
            assert "lost" not in terminal.expect("and on and on")
            terminal.type(CTRL_C)
            assert re.search(SPEED + r".*; stopped]\S*\n\S*> $", terminal.prompt())
        await_idle(reciter_server)
        terminal.type("never mind")
        terminal.expect("mind")
        terminal.type(CTRL_C)
        assert "and on" not in terminal.prompt()
        terminal.type(CTRL_C)
        assert terminal.process.wait(60) == 0
