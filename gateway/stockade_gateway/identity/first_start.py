"""An empty install gets an operator, an org and their keys."""

from sqlalchemy import select

from stockade_gateway.gateway import Gateway
from stockade_gateway.home_files import write_home_file
from stockade_gateway.identity.operators import Operators, draft_operator
from stockade_gateway.identity.orgs import NewOrg, Orgs
from stockade_gateway.identity.principal import Principal
from stockade_gateway.identity.tables import OperatorRow


async def ensure_first_credentials(gateway: Gateway) -> None:
    system = Principal.system()
    operator, operator_key = draft_operator(system, gateway.settings.first_operator)
    org, org_key = gateway.use(Orgs).draft(system, NewOrg(name="default"))
    async with gateway.write(lock="operators") as session:
        if await session.scalar(select(OperatorRow.id).limit(1)):
            return
        session.add_all([operator, org])
        await session.flush()
        session.add_all([operator_key.row, org_key.row])
        # Before the commit: a crash the other way round would leave an install to which nobody has a key.
        write_home_file(
            gateway.home.path / "credentials.json",
            org_id=org.id,
            org=org.slug,
            api_key=org_key.token,
            operator=operator.name,
            operator_key=operator_key.token,
        )
    await gateway.use(Operators).announce(system, operator)
    await gateway.use(Orgs).announce(system, org, org_key)
