"""Puts the agent's parts together."""

from stockade_guest.agent.accounts import Accounts
from stockade_guest.agent.contexts import Contexts
from stockade_guest.agent.defaults import Defaults
from stockade_guest.agent.files import Files
from stockade_guest.agent.identity import Identity
from stockade_guest.agent.loop import Loop
from stockade_guest.agent.machine import Machine
from stockade_guest.agent.oom import OomKills
from stockade_guest.agent.ports import Ports
from stockade_guest.agent.processes import Processes
from stockade_guest.agent.session import Operation
from stockade_guest.agent.transfers import Transfers
from stockade_guest.agent.trees import Trees
from stockade_guest.agent.watches import Watches


def operations(loop: Loop, trees: Trees, oom_kills: OomKills) -> dict[str, Operation]:
    defaults = Defaults(Accounts())
    processes = Processes(loop, defaults, trees, oom_kills)
    return {
        **processes.operations(),
        **Contexts(loop, defaults, processes).operations(),
        **Files(defaults).operations(),
        **Transfers(defaults).operations(),
        **Watches(loop, defaults).operations(),
        **Ports(loop).operations(),
        **Identity(loop, defaults).operations(),
        **Machine(defaults).operations(),
    }
