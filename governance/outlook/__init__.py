"""Each budget's present figures and its forecast. Pages, the API, alerts, exports and the close only render them."""

from governance.outlook.curve import PacePoint, curve
from governance.outlook.figures import BudgetOutlook, Outlook, Status
from governance.outlook.loader import Outlooks
from governance.outlook.watchlist import Watchlist
