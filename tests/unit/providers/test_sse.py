"""Both readers of server-sent events, against `httpx2.EventSource`."""

import io
import json
import random
import runpy

import httpx2
import pytest

from abtrial.files.places import CONTAINERS
from abtrial.gateway.hidden_usage import without_usage
from abtrial.model.conversation import Http
from abtrial.providers import eventstream, sse
from abtrial.providers.bot_reply import BotStream
from abtrial.providers.openai import CHAT_ROUTE, OpenAI

read_in_container = runpy.run_path(str(CONTAINERS / "chat.py"))["read_events"]

RNG_SEEDS = range(300)
LINE_ENDS = ("\n", "\r\n", "\r")
TEXTS = ("", " ", "a", "é", "😀", ":", "data: x", "}", "{}", "\u2028", "\x85", "\x0b", "\x0c")
NOISE = (":", ": alive", "id: 7", "retry: 10", "unknown", "datum: 1")
TEXT = {"choices": [{"delta": {"content": "Hi"}}]}
END = {"choices": [{"delta": {}, "finish_reason": "stop"}]}
USAGE = {"choices": [], "usage": {"prompt_tokens": 9, "completion_tokens": 2}}


def random_text(rng):
    return "".join(rng.choices(TEXTS, k=rng.randrange(4)))


def random_json(rng):
    document = {"text": random_text(rng), "items": [{}, {"text": random_text(rng)}]}
    return json.dumps(document, indent=rng.choice([None, 0, 2]), ensure_ascii=False)


def random_lines(rng):
    return "\n".join(random_text(rng) for _ in range(rng.randint(1, 3)))


def random_stream(rng, make_data):
    lines = []
    for _ in range(rng.randrange(6)):
        event = [f"data:{rng.choice(['', ' '])}{line}" for line in make_data(rng).split("\n")]
        for extra in rng.sample([*NOISE, "event: named", "event:é"], k=rng.randrange(4)):
            event.insert(rng.randint(0, len(event)), extra)
        lines += [*event, *rng.choice([[""], ["", ""], ["", ": alive", ""]])]
    line_end = rng.choice(LINE_ENDS)
    return "".join(line + line_end for line in lines).encode()


def random_chunks(rng, stream):
    cuts = sorted(rng.choices(range(len(stream) + 1), k=rng.choice([0, 5, len(stream)])))
    return [stream[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]


def reference_events(stream):
    response = httpx2.Response(
        200,
        headers={"content-type": sse.CONTENT_TYPE},
        content=stream,
        request=httpx2.Request("GET", "http://model"),
    )
    return list(httpx2.EventSource(response))


def on_several_lines(*documents):
    return b"".join(sse.encode(json.dumps(document, indent=1).encode()) for document in documents)


def test_events_are_those_of_the_reference_and_no_byte_is_lost():
    for rng_seed in RNG_SEEDS:
        rng = random.Random(rng_seed)
        stream = random_stream(rng, random_lines)
        decoder = sse.EventDecoder()
        events = []
        for chunk in random_chunks(rng, stream):
            events += decoder.feed(chunk)
        events.append(decoder.finish())

        read = [(e.name or "message", e.data.decode()) for e in events if e.data is not None]
        assert read == [(e.event, e.data) for e in reference_events(stream)], rng_seed
        assert b"".join(event.raw for event in events) == stream, rng_seed


def test_the_gateway_and_the_container_read_the_json_that_the_reference_does():
    for rng_seed in RNG_SEEDS:
        rng = random.Random(rng_seed)
        stream = random_stream(rng, random_json)
        expected = [event.json() for event in reference_events(stream)]
        events = list(sse.json_events(random_chunks(rng, stream)))

        assert [json.loads(e.payload) for e in events if e.payload] == expected, rng_seed
        assert b"".join(event.raw for event in events) == stream, rng_seed
        assert list(read_in_container(io.BytesIO(stream))) == expected, rng_seed


def test_the_reference_reads_what_is_encoded():
    for rng_seed in RNG_SEEDS:
        data = random_lines(random.Random(rng_seed))
        [event] = reference_events(sse.encode(data.encode(), name="named"))
        assert (event.event, event.data) == ("named", data), rng_seed


@pytest.mark.parametrize("start", [b"", b"\xef\xbb\xbf"], ids=["plain", "byte-order-mark"])
def test_a_model_may_leave_out_the_blank_lines(start):
    stream = start + b'data: {"n": 1}\ndata: {"n": 2}\ndata: [DONE]\n'
    events = sse.JsonEventDecoder().feed(stream)
    assert [event.payload for event in events] == [b'{"n": 1}', b'{"n": 2}', sse.DONE]
    assert list(read_in_container(io.BytesIO(stream))) == [{"n": 1}, {"n": 2}]


def test_an_event_that_is_cut_off_is_never_taken_for_a_whole_one():
    stream = on_several_lines(END)[:-12]
    meter = OpenAI.meter(CHAT_ROUTE)
    meter.feed(stream)
    meter.finish()
    assert meter.error and not meter.complete
    assert not list(read_in_container(io.BytesIO(stream)))
    assert not list(eventstream.to_frames([stream]))


def test_data_on_several_lines_is_metered_and_its_usage_is_hidden():
    kept = on_several_lines(TEXT, END)
    stream = kept + on_several_lines(USAGE)
    meter = OpenAI.meter(CHAT_ROUTE)
    meter.feed(stream)
    assert (meter.error, meter.complete, meter.usage.output_tokens) == ("", True, 2)
    assert b"".join(without_usage((chunk for chunk in [stream]), meter)) == kept


def test_data_on_several_lines_becomes_one_frame_for_bedrock():
    frames = eventstream.to_frames([on_several_lines({"type": "ping"})])
    assert b"".join(eventstream.to_events(frames)) == sse.encode_json({"type": "ping"}, "ping")


def test_keep_alives_are_passed_on_at_once_and_are_no_answer():
    keep_alives = [b": alive\n", b"\n", sse.KEEP_ALIVE, sse.encode_json({"type": "ping"}, "ping")]
    meter = OpenAI.meter(CHAT_ROUTE)
    assert not any(meter.feed(chunk) for chunk in keep_alives)
    assert list(without_usage((chunk for chunk in keep_alives), meter)) == keep_alives

    reply = httpx2.Response(200, content=iter([b": alive\n\n"]))
    assert next(iter(BotStream(Http(), reply, sse.CONTENT_TYPE))) == sse.KEEP_ALIVE
