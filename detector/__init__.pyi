from .ablation.results import (
    Disagreement as Disagreement,
    Effect as Effect,
    Failure as Failure,
    Report as Report,
    Spread as Spread,
    VariantResult as VariantResult,
)
from .ablation.search.results import CandidateResult as CandidateResult, Searched as Searched
from .api import (
    ablate as ablate,
    check as check,
    compare as compare,
    export as export,
    info as info,
    load as load,
    search as search,
    train as train,
    validate as validate,
)
from .commands.check import (
    Checked as Checked,
    ClassCount as ClassCount,
    SourceCount as SourceCount,
    SplitCount as SplitCount,
)
from .config.plan import Choice as Choice
from .data.records import Problem as Problem
from .deploy.budget import TriedSize as TriedSize
from .deploy.export import Exported as Exported
from .deploy.file_summary import FileSummary as FileSummary
from .deploy.verify import Difference as Difference
from .errors import RunError as RunError, UserError as UserError
from .evaluation.comparison import (
    ComparedClass as ComparedClass,
    ComparedModel as ComparedModel,
    Comparison as Comparison,
    SharedClasses as SharedClasses,
)
from .evaluation.goals import ClassThreshold as ClassThreshold
from .evaluation.intervals import Estimate as Estimate
from .evaluation.reliance import Reliance as Reliance
from .evaluation.scores import ClassScores as ClassScores, Scores as Scores, SourceScores as SourceScores
from .inference.predictor import Predictor as Predictor
from .inference.results import Detection as Detection, Prediction as Prediction
from .loss.iou import register_box_loss as register_box_loss
from .model.attention import register_attention as register_attention
from .model.attention.base import Attention as Attention, Explanation as Explanation
from .model.summary import Cost as Cost, NodeSummary as NodeSummary, Summary as Summary
from .model.user_blocks import register_block as register_block
from .ops.categories import Category as Category
from .training.run import Planned as Planned, Trained as Trained

__version__: str
