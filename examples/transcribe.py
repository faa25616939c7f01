"""Transcribes English speech with Whisper, from Optimum's export.

pip install soundfile
optimum-cli export onnx -m openai/whisper-tiny --task automatic-speech-recognition-with-past whisper
python examples/transcribe.py whisper speech.wav
"""

import json
import sys
from pathlib import Path

import numpy as np
import soundfile

import gpuacc
from gpuacc.language.text import Text

RATE, WINDOW, HOP, CLIP = 16_000, 400, 160, 30 * 16_000


def read_sound(path):
    """Returns a recording in mono at 16 kHz. It may be WAV, FLAC, Ogg or MP3."""
    try:
        with Path(path).open("rb") as file:
            frames, rate = soundfile.read(file, always_2d=True)
    except (OSError, soundfile.SoundFileError) as error:
        sys.exit(f"cannot read the recording {path}: {error}")
    if not frames.size:
        sys.exit(f"{path} has no samples")
    sound = frames.mean(1)
    length = max(round(len(sound) * RATE / rate), 1)
    return np.fft.irfft(np.fft.rfft(sound), length) * length / len(sound)


def mel_filters(bands):
    """Returns triangular mel filters of equal area, on Slaney's scale (linear up to 1 kHz)."""
    step = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(RATE / 2000) / step, bands + 2)
    edges = np.where(mels < 15, mels * 200 / 3, 1000 * np.exp((mels - 15) * step))
    hertz = np.fft.rfftfreq(WINDOW, 1 / RATE)
    corners = zip(edges, edges[1:], edges[2:], strict=False)
    return np.array([np.interp(hertz, c, (0, 2 / (c[2] - c[0]), 0)) for c in corners])


def spectrogram(clip, bands):
    padded = np.pad(np.pad(clip, (0, CLIP - len(clip))), WINDOW // 2, "reflect")
    frames = np.lib.stride_tricks.sliding_window_view(padded, WINDOW)[:CLIP:HOP]
    power = np.abs(np.fft.rfft(frames * np.hanning(WINDOW + 1)[:-1])) ** 2
    levels = np.log10(np.maximum(mel_filters(bands) @ power.T, 1e-10))
    return ((np.maximum(levels, levels.max() - 8) + 4) / 4).astype(np.float32)[None]


def on_device(path, **options):
    """Loads a model as a function of named inputs. Outputs other than logits stay on the device."""
    model = gpuacc.load(path, **options)
    kept = set(model.outputs) - {"logits"}
    return lambda inputs: model.run({name: inputs[name] for name in model.inputs}, on_device=kept)


class Whisper:
    def __init__(self, folder, load=on_device):
        self.config = json.loads((folder / "generation_config.json").read_bytes())
        self.bands = json.loads((folder / "config.json").read_bytes())["num_mel_bins"]
        names = ("encoder", "decoder", "decoder_with_past")
        self.encode, self.begin, self.step = (load(folder / f"{n}_model.onnx") for n in names)

    def tokens(self, features):
        """Yields the likeliest token at each step."""
        config = self.config
        prompt = [config["decoder_start_token_id"], config["no_timestamps_token_id"]]
        if config.get("is_multilingual"):
            prompt[1:1] = config["lang_to_id"]["<|en|>"], config["task_to_id"]["transcribe"]
        sound = self.encode({"input_features": features})["last_hidden_state"]
        inputs = {"input_ids": np.array([prompt]), "encoder_hidden_states": sound}
        run, barred = self.begin, config["suppress_tokens"] + config["begin_suppress_tokens"]
        for _ in range(config["max_length"] - len(prompt)):
            outputs = run(inputs)
            logits = outputs.pop("logits")[0, -1]
            logits[barred] = -np.inf
            if (token := int(logits.argmax())) == config["eos_token_id"]:
                return
            yield token
            inputs |= {name.replace("present", "past_key_values"): x for name, x in outputs.items()}
            inputs["input_ids"] = np.array([[token]])
            run, barred = self.step, config["suppress_tokens"]


def main(folder, path):
    sound, whisper, text = read_sound(path), Whisper(folder), Text(folder)
    for start in range(0, len(sound), CLIP):
        features = spectrogram(sound[start : start + CLIP], whisper.bands)
        print("".join(text.decode(whisper.tokens(features))).strip())


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*map(Path, sys.argv[1:]))
