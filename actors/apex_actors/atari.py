"""Atari games on ALE: four frames a step, the minimal action set, raw rewards."""

import functools

import ale_py
import ale_py.roms
import numpy as np

from apex_actors.games import Camera, Outcome, step_flags
from apex_actors.screen import SIDE, Screen
from apex_core.arrays import Array
from apex_core.config import EnvConfig
from apex_core.spec import GameSpec, ObservationSpec

_FRAMES_PER_STEP = 4
_STICKINESS = 0.25
_MOST_NOOPS = 30
_OBSERVATION = ObservationSpec(dtype="uint8", shape=(SIDE, SIDE), stack=4)

ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)


class AtariGames:
    frames_per_s = 60.0

    def __init__(self, config: EnvConfig, count: int, camera: Camera | None = None) -> None:
        self._config, self._camera = config, camera
        self._moves = _minimal_actions(config.game)
        self.action_names = [move.name for move in self._moves]
        self._most_steps = -(-config.max_episode_frames // _FRAMES_PER_STEP)
        self._steps = np.zeros(count, np.int64)
        self._lives = np.zeros(count, np.int64)
        self.spec = GameSpec(
            observation=_OBSERVATION, actions=len(self._moves), frames_per_step=_FRAMES_PER_STEP
        )

    def reset(self, seeds: Array) -> Array:
        self._consoles = [_Console(self._config, int(seed), self._camera) for seed in seeds]
        return self._restart(np.arange(len(seeds)))

    def step(self, actions: Array) -> Outcome:
        if actions.min() < 0 or actions.max() >= self.spec.actions:
            raise ValueError(f"actions must be at least 0 and below {self.spec.actions}")
        pairs = zip(self._consoles, actions.tolist(), strict=True)
        rewards, lives, over = np.array([console.step(self._moves[a]) for console, a in pairs]).T
        frames = np.array([console.screen.frame for console in self._consoles])
        self._steps += 1
        terminated, truncated = over > 0, self._steps >= self._most_steps
        flags = step_flags(terminated, truncated, life_lost=lives < self._lives)
        self._lives = lives
        ended = np.flatnonzero(terminated | truncated)
        return Outcome(frames, rewards, flags, ended, self._restart(ended))

    def _restart(self, rows: Array) -> Array:
        first_frames = np.empty((len(rows), SIDE, SIDE), np.uint8)
        for row, frame in zip(rows, first_frames, strict=True):
            self._steps[row], self._lives[row] = 0, self._consoles[row].restart()
            frame[:] = self._consoles[row].screen.frame
        return first_frames


class _Console:
    def __init__(self, config: EnvConfig, seed: int, camera: Camera | None) -> None:
        self._sticky = config.protocol == "sticky"
        self._ale = _load(config.game, seed, _STICKINESS if self._sticky else 0.0)
        self._random = np.random.default_rng(seed)
        self.screen = Screen(self._ale)
        self._act = (
            functools.partial(_act_on_camera, self._ale, camera) if camera else self._ale.act
        )

    def restart(self) -> int:
        """Start a new game. Returns the lives that it starts with."""
        self._ale.reset_game()
        for _ in range(0 if self._sticky else self._random.integers(1, _MOST_NOOPS + 1)):
            self._ale.act(ale_py.Action.NOOP)
        self.screen.capture(0)
        self.screen.capture(1)
        self.screen.render()
        return self._ale.lives()

    def step(self, move: ale_py.Action) -> tuple[int, int, bool]:
        """Returns the reward, the lives left and whether the game is over."""
        ale, act, screen = self._ale, self._act, self.screen
        reward = act(move) + act(move) + act(move)  # Past the end, these do nothing.
        screen.capture(0)
        reward += act(move)
        screen.capture(1)
        screen.render()
        return reward, ale.lives(), ale.game_over()


def _act_on_camera(ale: ale_py.ALEInterface, camera: Camera, move: ale_py.Action) -> int:
    reward: int = ale.act(move)
    camera(ale.getScreenRGB())
    return reward


def _load(game: str, seed: int, stickiness: float) -> ale_py.ALEInterface:
    ale = ale_py.ALEInterface()
    ale.setInt("random_seed", seed)
    ale.setFloat("repeat_action_probability", stickiness)
    ale.loadROM(str(ale_py.roms.get_rom_path(game)))
    return ale


@functools.cache
def _minimal_actions(game: str) -> list[ale_py.Action]:
    return _load(game, 0, 0.0).getMinimalActionSet()
