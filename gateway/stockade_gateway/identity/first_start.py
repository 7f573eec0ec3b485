"""An empty install gets an operator, an org and their keys."""

from sqlalchemy import select

from stockade_gateway.core.home_files import write_home_file
from stockade_gateway.core.settings import GatewaySettings
from stockade_gateway.core.store import Store
from stockade_gateway.identity.operators import add_operator
from stockade_gateway.identity.orgs import NewOrg, Orgs
from stockade_gateway.identity.tables import OperatorRow


async def ensure_first_credentials(store: Store, orgs: Orgs, settings: GatewaySettings) -> None:
    async with store.change(lock="operators") as change:
        if await change.scalar(select(OperatorRow.id).limit(1)):
            return
        operator, operator_key = await add_operator(change, settings.first_operator)
        org, org_key = await orgs.add(change, NewOrg(name="default"))
        # Before the commit: a crash the other way round would leave an install to which nobody has a key.
        write_home_file(
            settings.home.path / "credentials.json",
            org_id=org.id,
            org=org.slug,
            api_key=org_key.token,
            operator=operator.name,
            operator_key=operator_key.token,
        )
