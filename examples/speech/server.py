"""A noisy line: Piper speaks the text, white noise is added, and a recogniser writes it down."""

import base64
import io
import json
import sys
from functools import cache
from http.server import BaseHTTPRequestHandler, HTTPServer

import jiwer
import numpy as np
from huggingface_hub import hf_hub_download
from piper import PiperVoice, SynthesisConfig
from scipy.io import wavfile
from scipy.signal import resample_poly
from transformers import AutoModelForSpeechSeq2Seq, AutoProcessor
from transformers.models.whisper.english_normalizer import EnglishTextNormalizer

RATE = 16_000
normalise = EnglishTextNormalizer({})


@cache
def voice(name: str) -> PiperVoice:
    """By its name in rhasspy/piper-voices, such as en_US-ljspeech-medium."""
    locale, speaker, quality = name.split("-")
    path = f"{locale.split('_')[0]}/{locale}/{speaker}/{quality}/{name}.onnx"
    model, config = (hf_hub_download("rhasspy/piper-voices", path + end) for end in ("", ".json"))
    return PiperVoice.load(model, config, include_alignments=True)


@cache
def speak(text: str, name: str) -> tuple[np.ndarray, list[dict[str, object]]]:
    """With the voice's own randomness off, so that every arm gets the same recording."""
    plain = SynthesisConfig(noise_scale=0, noise_w_scale=0)
    chunks = list(voice(name).synthesize(text, plain, include_alignments=True))
    speech = np.concatenate([chunk.audio_float_array for chunk in chunks])
    return resample_poly(speech, RATE, chunks[0].sample_rate), time_words(text, name, chunks)


def time_words(text: str, name: str, chunks: list) -> list[dict[str, object]]:
    """Piper times phonemes. Each written word gets as many of them as it has when said alone."""
    aligned = [each for chunk in chunks for each in chunk.phoneme_alignments]
    edges = np.cumsum([0, *(each.num_samples for each in aligned)]) / chunks[0].sample_rate
    sounds = [n for n, each in enumerate(aligned) if each.phoneme.isalpha()]
    words = text.split()
    sizes = [sum(p.isalpha() for part in voice(name).phonemize(w) for p in part) for w in words]
    upto = np.rint(np.cumsum([0, *sizes]) * len(sounds) / sum(sizes)).astype(int)
    return [
        {"word": word, "start": edges[sounds[first]], "end": edges[sounds[last - 1] + 1]}
        for word, first, last in zip(words, upto, upto[1:], strict=False)
        if first < last
    ]


def add_noise(speech: np.ndarray, snr_db: float, rng: int) -> np.ndarray:
    """The ratio is of mean powers over the whole recording."""
    power = np.mean(speech**2) / 10 ** (snr_db / 10)
    noisy = speech + np.random.default_rng(rng).normal(0, np.sqrt(power), len(speech))
    return (noisy / max(1, np.abs(noisy).max())).astype(np.float32)


@cache
def recogniser(name: str):
    return AutoProcessor.from_pretrained(name), AutoModelForSpeechSeq2Seq.from_pretrained(name)


def recognise(audio: np.ndarray, name: str) -> str:
    """For the multilingual Whisper models, and up to 30 s of speech."""
    processor, model = recogniser(name)
    if len(audio) > 30 * RATE:
        raise ValueError("this turn takes more than 30 s to say")
    features = processor(audio, sampling_rate=RATE, return_tensors="pt").input_features
    tokens = model.generate(features, language="en", task="transcribe", max_new_tokens=128)
    return processor.batch_decode(tokens, skip_special_tokens=True)[0].strip()


def transmit(order: dict[str, str]) -> dict[str, object]:
    said = order["said"]
    audio, words = speak(said, order["VOICE"])
    audio = add_noise(audio, float(order["SNR_DB"] or "inf"), int(order["ABTRIAL_RNG"]))
    heard = recognise(audio, order["RECOGNISER"]) if order["RECOGNISER"] else said
    wavfile.write(wav := io.BytesIO(), RATE, (audio * 32767).astype(np.int16))
    return {
        "heard": heard,
        "words": words,
        "word_error_rate": jiwer.wer(normalise(said), normalise(heard)),
        "wav": base64.b64encode(wav.getvalue()).decode(),
    }


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.reply(200, "ready")

    def do_POST(self) -> None:
        try:
            order = json.loads(self.rfile.read(int(self.headers["content-length"])))
            self.reply(200, json.dumps(transmit(order)))
        except Exception as error:  # it becomes the reason for the trial's ending
            self.reply(500, f"{type(error).__name__}: {error}")

    def reply(self, status: int, text: str) -> None:
        self.send_response(status)
        self.end_headers()
        self.wfile.write(text.encode())


if __name__ == "__main__":
    HTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
