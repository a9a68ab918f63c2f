from .api.fit import Fit as Fit
from .api.learning import learn as learn
from .api.simulating import simulate as simulate
from .api.steps import ParameterStep as ParameterStep
from .api.steps import StructureStep as StructureStep
from .api.steps import log_likelihood as log_likelihood
from .api.steps import log_likelihood_function as log_likelihood_function
from .api.steps import parameter_step as parameter_step
from .api.steps import structure_step as structure_step
from .api.storage import load as load
from .data.knowledge import Knowledge as Knowledge
from .data.knowledge import read_knowledge as read_knowledge
from .data.network import Network as Network
from .data.reading import read_network as read_network
from .data.reading import read_survey as read_survey
from .data.survey import Survey as Survey
from .data.writing import write_survey as write_survey
from .errors import InfeasibleError as InfeasibleError
from .errors import InputError as InputError
from .evaluation.comparison import Comparison as Comparison
from .evaluation.comparison import compare as compare
from .evaluation.webs import random_web as random_web
from .models.count import Cell as Cell
from .models.count import CountModel as CountModel
from .models.count import log_complement as log_complement

__version__: str
