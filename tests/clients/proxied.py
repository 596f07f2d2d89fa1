"""Ordinary uses of Python clients, which know nothing of Sealpoint: proxied.py CLIENT URL."""

import sys


def with_requests(url: str) -> None:
    import requests

    reply = requests.post(url, json={"item": 7}, timeout=80)
    reply.raise_for_status()
    print(reply.text)


def with_openai(url: str) -> None:
    from openai import OpenAI

    # The key comes from OPENAI_API_KEY, and retries are left at their default.
    client = OpenAI(base_url=url)
    reply = client.chat.completions.create(model="m", messages=[{"role": "user", "content": "hi"}])
    print(reply.choices[0].message.content)


{"requests": with_requests, "openai": with_openai}[sys.argv[1]](sys.argv[2])
