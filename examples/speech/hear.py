"""The `augment` command. The work is done by server.py, which loads each model only once."""

import base64
import json
import os
import sys
from http.client import HTTPConnection
from pathlib import Path

if "SPEECH_URL" not in os.environ:
    sys.exit("No speech server is running. Start the example with examples/run.py.")
names = ("VOICE", "SNR_DB", "RECOGNISER", "ABTRIAL_RNG")
order = {"said": sys.stdin.read()} | {name: os.environ.get(name) for name in names}
server = HTTPConnection(os.environ["SPEECH_URL"].removeprefix("http://"))
server.request("POST", "/", json.dumps(order))
reply = server.getresponse()
text = reply.read().decode()
if reply.status != 200:
    sys.exit(text)
answer, out = json.loads(text), Path(os.environ["ABTRIAL_OUT"])
(out / "line.wav").write_bytes(base64.b64decode(answer["wav"]))
(out / "words.json").write_text(json.dumps(answer["words"]))
if order["RECOGNISER"]:
    (out / "metrics.json").write_text(json.dumps({"word_error_rate": answer["word_error_rate"]}))
print(answer["heard"])
