import pytest

from tests.gateway.conftest import connect, exchanges, gateway, quick_retries
from tests.web.conftest import read, serving
from tools.provider_voice import VoiceProvider

__all__ = ["connect", "exchanges", "gateway", "quick_retries", "read", "serving"]


@pytest.fixture
def voices(monkeypatch):
    """A voice provider on loopback, for `openai/` and `gemini/` models."""
    with VoiceProvider() as provider:
        for name, value in provider.environment.items():
            monkeypatch.setenv(name, value)
        yield provider
    assert provider.rejections == []
